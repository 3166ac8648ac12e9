//! The `embtop` command.

fn main() -> std::process::ExitCode {
    embtop::main()
}
