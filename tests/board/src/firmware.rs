//! Building firmware, once for each configuration however many tests ask for it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::Machine;

const PARTITIONED: &str = "tests/isolation/firmware";

/// The root of the source tree.
pub fn repository() -> &'static Path {
    let board = Path::new(env!("CARGO_MANIFEST_DIR"));
    board
        .ancestors()
        .nth(2)
        .expect("this crate is in tests/board")
}

/// The kernel's build-time profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    /// The default.
    Base,
    /// The smallest.
    Tiny,
}

/// A linked firmware, and the machine that it runs on.
#[derive(Clone, Debug)]
pub struct Image {
    /// An absolute path, which builds of other configurations leave alone.
    pub elf: PathBuf,
    /// What it was built for.
    pub machine: Machine,
}

/// A firmware to build. The default is a traced release build for mps2-an385.
#[derive(Clone, Debug, Hash)]
pub struct Firmware {
    workspace: PathBuf,
    binary: String,
    machine: Machine,
    default_features: bool,
    features: BTreeSet<String>,
    environment: BTreeMap<String, String>,
}

impl Firmware {
    /// A binary of the `tests/firmware` workspace.
    pub fn new(binary: &str) -> Self {
        Self {
            workspace: repository().join("tests/firmware"),
            binary: binary.to_owned(),
            machine: Machine::default(),
            default_features: true,
            features: BTreeSet::new(),
            environment: BTreeMap::new(),
        }
    }

    /// A binary of the workspace that has the isolated profile, for mps2-an505.
    pub fn partitioned(binary: &str) -> Self {
        Self::new(binary)
            .workspace(PARTITIONED)
            .machine(Machine::Mps2An505)
    }

    /// Whether that workspace has `binary`.
    pub fn is_partitioned(binary: &str) -> bool {
        repository()
            .join(PARTITIONED)
            .join("src/bin")
            .join(binary)
            .is_dir()
    }

    /// Takes the binary from another workspace, given from the root of the source tree.
    pub fn workspace(mut self, directory: impl AsRef<Path>) -> Self {
        self.workspace = repository().join(directory);
        self
    }

    /// Builds for this machine.
    pub fn machine(mut self, machine: Machine) -> Self {
        self.machine = machine;
        self
    }

    /// Chooses the kernel's profile.
    pub fn profile(self, profile: Profile) -> Self {
        match profile {
            Profile::Base => self.without_env("EMB_PROFILE"),
            Profile::Tiny => self.env("EMB_PROFILE", "tiny"),
        }
    }

    /// Chooses between the kernel's checked and release behaviour on misuse.
    pub fn checked(self, checked: bool) -> Self {
        match checked {
            true => self.env("EMB_CHECKED", "1"),
            false => self.without_env("EMB_CHECKED"),
        }
    }

    /// Compiles tracing out, by dropping the default features.
    pub fn untraced(mut self) -> Self {
        self.default_features = false;
        self
    }

    /// Adds Cargo features.
    pub fn features(mut self, features: &[&str]) -> Self {
        self.features
            .extend(features.iter().map(|&feature| feature.to_owned()));
        self
    }

    /// Overrides the release profile's `opt-level`.
    pub fn opt_level(self, level: &str) -> Self {
        self.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", level)
    }

    /// Sets a variable for the build.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.to_owned(), value.to_owned());
        self
    }

    /// A default is spelt one way only, so that equal configurations share one image.
    fn without_env(mut self, name: &str) -> Self {
        self.environment.remove(name);
        self
    }

    /// Builds it, unless an image of this configuration is newer than all of its sources.
    ///
    /// All configurations share one target directory, so that dependencies are built once. Cargo
    /// gives them all the same output path, hence the lock and the copy.
    pub fn build(&self) -> Result<Image> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let target = repository().join("target/firmware");
        let directory = target.join(format!("images/{:016x}", hasher.finish()));
        let elf = directory.join(&self.binary);
        if !self.is_fresh(&elf) {
            fs::create_dir_all(&directory)?;
            let lock = File::create(target.join("images/lock"))?;
            lock.lock()?;
            if !self.is_fresh(&elf) {
                self.compile(&target, &elf)?;
            }
        }
        Ok(Image {
            elf,
            machine: self.machine,
        })
    }

    fn compile(&self, target: &Path, elf: &Path) -> Result<()> {
        let started = SystemTime::now();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.workspace);
        cargo.args(["build", "--release", "--bin", &self.binary]);
        cargo
            .args(["--target", self.machine.triple(), "--target-dir"])
            .arg(target);
        cargo.args((!self.default_features).then_some("--no-default-features"));
        for feature in &self.features {
            cargo.args(["--features", feature]);
        }
        // Flags meant for the host's build would displace those in the firmware's own config.
        for name in [
            "RUSTFLAGS",
            "CARGO_ENCODED_RUSTFLAGS",
            "EMB_PROFILE",
            "EMB_CHECKED",
        ] {
            cargo.env_remove(name);
        }
        let output = cargo
            .envs(&self.environment)
            .output()
            .context("cannot run cargo")?;
        ensure!(
            output.status.success(),
            "cannot build the firmware `{}` for {}:\n{}",
            self.binary,
            self.machine.triple(),
            String::from_utf8_lossy(&output.stderr)
        );

        let built = target
            .join(self.machine.triple())
            .join("release")
            .join(&self.binary);
        fs::copy(built.with_extension("d"), elf.with_extension("d"))?;
        let copy = elf.with_extension("new");
        fs::copy(built, &copy)?;
        // A source edited during the build must count as newer than the image.
        File::options()
            .write(true)
            .open(&copy)?
            .set_modified(started)?;
        Ok(fs::rename(copy, elf)?)
    }

    fn is_fresh(&self, elf: &Path) -> bool {
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let (Some(built), Ok(rule)) = (modified(elf), fs::read_to_string(elf.with_extension("d")))
        else {
            return false;
        };
        let Some((_, sources)) = rule.split_once(": ") else {
            return false;
        };
        let manifests = ["Cargo.toml", "Cargo.lock", ".cargo/config.toml"]
            .map(|name| self.workspace.join(name))
            .into_iter()
            .chain(["kernel/Cargo.toml", "Cargo.toml"].map(|name| repository().join(name)))
            .filter(|path| path.exists());
        // What build scripts generate follows from the rest, and every configuration rewrites it.
        let generated = repository().join("target");
        sources
            .split_whitespace()
            .map(PathBuf::from)
            .filter(|source| !source.starts_with(&generated))
            .chain(manifests)
            .all(|source| modified(&source).is_some_and(|time| time <= built))
    }
}
