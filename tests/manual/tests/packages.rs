//! Finds, without building them, what would break the packages that `cargo package` makes.

use std::path::{Path, PathBuf};

use emb_board::repository;
use serde_json::Value;

use crate::shell::{Shell, source_files};

/// The files that `code` names for the compiler to read, unless the path is computed.
fn included(code: &str) -> impl Iterator<Item = &str> {
    let openings = [
        "include_str!(\"",
        "include_bytes!(\"",
        "include!(\"",
        "#[path = \"",
        "rerun-if-changed=",
    ];
    (openings
        .into_iter()
        .flat_map(|opening| code.split(opening).skip(1)))
    .filter_map(|rest| Some(rest.split_once('"')?.0))
    .filter(|path| !path.contains('{'))
}

#[test]
fn each_package_has_its_licences_and_all_that_it_compiles() {
    let shell = Shell::new().export("EMB", repository());
    let metadata = shell.output(
        r#"here=$PWD && cd "$EMB"
        cargo package --workspace --locked --no-verify --allow-dirty --target-dir "$here" >"$here/log" 2>&1 || { cat "$here/log"; false; }
        for crate in "$here"/package/*.crate; do tar -xzf "$crate" -C "$here"; done
        cargo metadata --no-deps --format-version 1"#,
    );
    let metadata: Value = serde_json::from_str(&metadata).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let files: Vec<_> = source_files().map(|file| repository().join(file)).collect();
    let mut checked = 0;
    for package in packages.filter(|package| package["publish"].is_null()) {
        let field = |name| {
            package[name]
                .as_str()
                .unwrap_or_else(|| panic!("no {name} in {package}"))
        };
        let unpacked = shell.path(&format!("{}-{}", field("name"), field("version")));
        let read = |file: &Path| {
            (std::fs::read_to_string(unpacked.join(file)))
                .unwrap_or_else(|_| panic!("{} lacks {}", field("name"), file.display()))
        };
        assert_eq!(field("license"), "MIT OR Apache-2.0");
        assert!(!field("description").is_empty());
        assert!(read("LICENSE-MIT".as_ref()).contains("Permission is hereby granted"));
        assert!(read("LICENSE-APACHE".as_ref()).contains("Version 2.0, January 2004"));
        assert!(read("README.md".as_ref()).starts_with("# emb"));

        let directory = PathBuf::from(field("manifest_path")).with_file_name("");
        let code = (files
            .iter()
            .filter_map(|file| file.strip_prefix(&directory).ok()))
        .filter(|file| file.starts_with("src") || *file == "build.rs")
        .filter(|file| file.extension().is_some_and(|end| end == "rs"));
        for file in code {
            for path in included(&read(file)) {
                let found = unpacked.join(file).with_file_name(path).canonicalize();
                assert!(
                    found.is_ok_and(|found| found.starts_with(unpacked.canonicalize().unwrap())),
                    "{} of {} reads {path}, which is not in the package",
                    file.display(),
                    field("name")
                );
                checked += 1;
            }
        }
    }
    assert!(
        checked >= 2,
        "the debugger's script and the report's style were not found"
    );
}
