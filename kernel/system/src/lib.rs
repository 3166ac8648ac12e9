//! Builds a partitioned firmware from its `system.toml`.
//!
//! The firmware's `build.rs` calls [`build`], and its `main.rs` says `emb::system!();`. From the one
//! file follow `memory.x`, which gathers each partition's statics, and the kernel's tables.
//!
//! `file` is the syntax, `system` checks it and resolves its names, and `script` and `tables` write
//! the two outputs.
#![forbid(unsafe_code)]

mod file;
mod layout;
mod path;
mod script;
mod system;
mod tables;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, process};

/// Generates the system of the binary that has the package's name. See [`build_binary`].
pub fn build(description: impl AsRef<Path>) {
    build_binary(&from_cargo("CARGO_PKG_NAME"), description);
}

/// Generates the system of one binary from the file `description`, and tells Cargo to link with it.
///
/// On an error it reports to Cargo, which fails the build, and does not return.
pub fn build_binary(binary: &str, description: impl AsRef<Path>) {
    if let Err(message) = check_settings().and_then(|()| write(binary, description.as_ref())) {
        for line in message.lines() {
            println!("cargo::error={line}");
        }
        process::exit(0);
    }
}

/// What a description turns into.
#[derive(Debug, PartialEq, Eq)]
pub struct Generated {
    /// The linker script that cortex-m-rt includes as `memory.x`.
    pub script: String,
    /// The Rust source that `emb::system!` includes.
    pub tables: String,
}

/// Turns the text of a description into the outputs for the crate `crate_name`.
pub fn generate(crate_name: &str, description: &str) -> Result<Generated, Error> {
    let system = toml::from_str(description)
        .map_err(|error| Refusal {
            span: error.span().unwrap_or_default(),
            message: error.message().to_owned(),
        })
        .and_then(|file| system::System::resolve(crate_name, file))
        .map_err(|refusal| refusal.locate(description))?;
    Ok(Generated {
        script: script::write(&system),
        tables: tables::write(&system),
    })
}

/// What is wrong with a description, and where. It prints as `LINE:COLUMN: MESSAGE`.
#[derive(Debug)]
pub struct Error {
    line: usize,
    column: usize,
    message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: {}", self.line, self.column, self.message)
    }
}

impl std::error::Error for Error {}

/// An [`Error`] whose place is still a range of bytes.
struct Refusal {
    span: Range<usize>,
    message: String,
}

impl Refusal {
    fn at<T>(place: &toml::Spanned<T>, message: String) -> Self {
        let span = place.span();
        Self { span, message }
    }

    fn locate(self, text: &str) -> Error {
        let before = &text[..text.floor_char_boundary(self.span.start)];
        let in_line = before.chars().rev().take_while(|&letter| letter != '\n');
        Error {
            line: before.matches('\n').count() + 1,
            column: in_line.count() + 1,
            message: self.message,
        }
    }
}

/// Returns a [`Refusal`] at `place` unless `condition` holds.
macro_rules! require {
    ($condition:expr, $place:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Refusal::at($place, format!($($message)+)));
        }
    };
}
use require;

fn from_cargo(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; call emb-system from build.rs"))
}

fn check_settings() -> Result<(), String> {
    const NO_MERGING: &str = "-arm-global-merge=false";

    let target = from_cargo("TARGET");
    if !target.starts_with("thumbv8m.main") {
        return Err(format!(
            "partitions need the MPU of Armv8-M Mainline, and the target is {target}; \
             build for thumbv8m.main-none-eabi or thumbv8m.main-none-eabihf"
        ));
    }
    println!("cargo::rerun-if-env-changed=EMB_PROFILE");
    if !env::var("EMB_PROFILE").is_ok_and(|name| name.trim().eq_ignore_ascii_case("isolated")) {
        return Err("partitions need the kernel's isolated profile; \
             add EMB_PROFILE = \"isolated\" under [env] in .cargo/config.toml"
            .into());
    }
    if !from_cargo("CARGO_ENCODED_RUSTFLAGS").contains(NO_MERGING) {
        return Err(format!(
            "LLVM would merge the statics of different partitions; \
             add \"-Cllvm-args={NO_MERGING}\" to rustflags under [target.{target:?}] in \
             .cargo/config.toml, or to RUSTFLAGS if that is set"
        ));
    }
    Ok(())
}

fn write(binary: &str, description: &Path) -> Result<(), String> {
    let shown = description.display();
    println!("cargo::rerun-if-changed={shown}");
    let text =
        fs::read_to_string(description).map_err(|error| format!("cannot read {shown}: {error}"))?;
    let crate_name = binary.replace('-', "_");
    let generated = generate(&crate_name, &text).map_err(|error| format!("{shown}:{error}"))?;

    let out = PathBuf::from(from_cargo("OUT_DIR"));
    let scripts = out.join(format!("{crate_name}.system"));
    fs::create_dir_all(&scripts)
        .and_then(|()| fs::write(scripts.join("memory.x"), generated.script))
        .and_then(|()| fs::write(scripts.with_added_extension("rs"), generated.tables))
        .map_err(|error| format!("cannot write to {}: {error}", out.display()))?;
    // flip-link finds a directory only in an argument of its own.
    for argument in ["-L", &scripts.to_string_lossy(), "--wrap=main"] {
        println!("cargo::rustc-link-arg-bin={binary}={argument}");
    }
    Ok(())
}
