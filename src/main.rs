fn main() -> std::process::ExitCode {
    lanewatch::main()
}
