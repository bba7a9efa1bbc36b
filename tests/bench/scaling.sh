#!/usr/bin/env bash
# scaling.sh [--projected] [TESSERA [THREADS]...]: prints how much more threads speed up two models.
#
# It needs only this file and the program: it writes the models as IR text with random weights. The threads default to
# 1, 2, 4 and so on up to the cores. With --projected one core does the work, and the figures are estimates.
# Each time is the least of three medians, taken in turns, and each speed-up is over the fewest threads.
set -euo pipefail

flags=()
[[ ${1:-} == --projected ]] && flags=(--projected) && shift
tessera=${1:-tessera}
counts=("${@:2}")
if ((${#counts[@]} == 0)); then
    most=$((${#flags[@]} ? 64 : $(nproc)))
    for ((threads = 1; threads < most; threads *= 2)); do counts+=("$threads"); done
    counts+=("$most")
fi

# Each of these prints the lines of a layer, and leaves its result's number in $last.
last=0
reuse=0 # or how far back the weights to use again are
value() {
    echo "%$((++last))$1"
}

weights() { # DIMENSIONS BOUND
    if ((reuse)); then
        value " = reshape(%$((last + 1 - reuse))) dims=[$1]"
    else
        value ": f32[$1] = constant random($((last + 1)), -$2, $2)"
    fi
}

conv() { # INPUT CHANNELS_IN CHANNELS_OUT KERNEL STRIDE SIDE_OUT
    local pad=$(($4 / 2))
    weights "$3,$2,$4,$4" "$(awk "BEGIN { print sqrt(3 / ($2 * $4 * $4)) }")"
    local window="kernel=[$4,$4] strides=[$5,$5] dilations=[1,1] pads_begin=[$pad,$pad] pads_end=[$pad,$pad]"
    value " = conv(%$1, %$last) $window size=[$6,$6] groups=1 as Conv"
    weights "$3" 0.1
    value " = add_bias(%$((last - 1)), %$last)"
}

dense() { # INPUT DEPTH COLUMNS
    weights "$2,$3" 0.04
    value " = matmul(%$1, %$last) as MatMul"
    weights "$3" 0.1
    value " = add(%$((last - 1)), %$last)"
}

resnet50() {
    local channels=64 width=64 side=56 stride=1 blocks input
    value ": f32[1,3,224,224] = input"
    conv $last 3 64 7 2 112 && value " = relu(%$last)"
    value " = pool(%$last) kind=max kernel=[3,3] strides=[2,2] dilations=[1,1] pads_begin=[1,1] pads_end=[1,1] size=[56,56]"
    for blocks in 3 4 6 3; do
        for ((block = 0; block < blocks; block++, stride = 1)); do
            input=$last
            conv $input $channels $width 1 1 $((side * stride)) && value " = relu(%$last)"
            conv $last $width $width 3 $stride $side && value " = relu(%$last)"
            conv $last $width $((4 * width)) 1 1 $side
            local branch=$last
            ((block > 0)) || { conv $input $channels $((4 * width)) 1 $stride $side && input=$last; }
            value " = add(%$branch, %$input)" && value " = relu(%$last)"
            channels=$((4 * width))
        done
        width=$((2 * width)) side=$((side / 2)) stride=2
    done
    value " = reduce(%$last) op=add axes=[2,3]" && value " = div(%$last, 49)" && value " = reshape(%$last) dims=[1,2048]"
    dense $last 2048 1000
}

heads() { # INPUT PERMUTATION
    dense "$1" 768 768 && value " = reshape(%$last) dims=[1,128,12,64]" && value " = transpose(%$last) permutation=[$2]"
}

add_and_normalize() { # OTHER
    value " = add(%$last, %$1)" && weights 768 1 && weights 768 0.1
    value " = normalize(%$((last - 2)), %$((last - 1)), %$last) epsilon=1e-12"
}

# The encoder, on 128 tokens. Its last three layers use the first three's weights, since a text can hold no more.
bert-base() {
    local input queries keys scores first=()
    value ": f32[128,768] = input"
    for ((layer = 0; layer < 12; layer++)); do
        input=$last first[layer]=$last
        ((layer < 9)) && reuse=0 || reuse=$((first[layer] - first[layer - 9]))
        heads $input 0,2,1,3 && queries=$last
        heads $input 0,2,3,1 && keys=$last
        value " = matmul(%$queries, %$keys)" && value " = mul(%$last, 0.125)" && value " = softmax(%$last) axis=3"
        scores=$last
        heads $input 0,2,1,3
        value " = matmul(%$scores, %$last)" && value " = transpose(%$last) permutation=[0,2,1,3]"
        value " = reshape(%$last) dims=[128,768]"
        dense $last 768 768 && add_and_normalize $input && input=$last
        dense $input 768 3072 && value " = gelu(%$last)" && dense $last 3072 768 && add_and_normalize $input
    done
}

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
label=${flags:+projected }
echo "| model | threads | ${label}ms | ${label}speed-up |"
echo "| --- | --- | --- | --- |"
for model in resnet50 bert-base; do
    { $model && echo "output %$last"; } >"$folder/model.txt"
    "$tessera" compile "$folder/model.txt" --device host -o "$folder/model.tsx"
    for threads in "${counts[@]}" "${counts[@]}" "${counts[@]}"; do
        "$tessera" bench "$folder/model.tsx" --threads "$threads" --json "${flags[@]}" |
            sed -E "s/.*\"median_ms\": ([^,]+),.*/$threads \1/"
    done | sort -k1,1n -k2,2g | awk -v model=$model '
        NR == 1 { one = $2 }
        !seen[$1]++ { printf "| %s | %d | %.3g | %.1f |\n", model, $1, $2, one / $2 }'
done
