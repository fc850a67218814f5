fn main() -> std::process::ExitCode {
    volwarden_reconciler::main()
}
