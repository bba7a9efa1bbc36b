deps += dependency('libzip')
