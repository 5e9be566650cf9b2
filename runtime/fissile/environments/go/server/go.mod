module fissile/go-environment

go 1.19
