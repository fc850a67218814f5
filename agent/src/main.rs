fn main() -> std::process::ExitCode {
    volwarden_agent::main()
}
