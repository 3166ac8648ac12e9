//! Each binary has a system of its own.

fn main() {
    for binary in ["minimal"] {
        emb_system::build_binary(binary, format!("src/bin/{binary}/system.toml"));
    }
}
