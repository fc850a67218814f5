fn main() -> std::process::ExitCode {
    kubectl_volwarden::main()
}
