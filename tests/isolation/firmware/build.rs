//! Each binary has a system of its own.

fn main() {
    println!("cargo::rerun-if-changed=src/bin");
    for directory in std::fs::read_dir("src/bin").unwrap().map(Result::unwrap) {
        let binary = directory.file_name().into_string().unwrap();
        emb_system::build_binary(&binary, directory.path().join("system.toml"));
    }
}
