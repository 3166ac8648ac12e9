//! A user's shell, with the tools on its path.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use emb_board::repository;
use tempfile::TempDir;

pub const TOOLS: [&str; 3] = ["embtop", "embtrace", "embdbg"];

/// Every file of the source tree that Git does not ignore, from its root.
pub fn source_files() -> impl Iterator<Item = PathBuf> {
    let mut git = Command::new("git");
    git.args(["ls-files", "--cached", "--others", "--exclude-standard"]);
    let listed = git.current_dir(repository()).output().unwrap();
    assert!(listed.status.success(), "{listed:?}");
    let listed = String::from_utf8(listed.stdout).unwrap();
    let files: Vec<_> = listed.lines().map(PathBuf::from).collect();
    (files.into_iter()).filter(|file| repository().join(file).exists())
}

pub struct Ran {
    pub status: i32,
    /// Standard output and standard error.
    pub output: String,
}

impl Ran {
    #[track_caller]
    pub fn assert(&self, status: i32, text: &str) {
        assert!(
            self.status == status && self.output.contains(text),
            "expected status {status} and {text:?}, but found {}:\n{}",
            self.status,
            self.output
        );
    }
}

/// It starts in an empty directory outside the source tree.
pub struct Shell {
    directory: TempDir,
    variables: Vec<(&'static str, PathBuf)>,
}

impl Shell {
    /// With the tools of this workspace.
    pub fn new() -> Self {
        let this = std::env::current_exe().unwrap();
        let tools = this.ancestors().nth(2).unwrap();
        assert!(
            TOOLS.iter().all(|tool| tools.join(tool).exists()),
            "the tools are not built; run `cargo build` first"
        );
        Self::with_tools(tools)
    }

    pub fn with_tools(tools: &Path) -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            variables: vec![("TOOLS", tools.into())],
        }
    }

    pub fn export(mut self, name: &'static str, value: impl Into<PathBuf>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// Makes its directory the home, for commands that write there. Cargo needs the real one.
    pub fn at_home(self) -> Self {
        let home = self.path("");
        self.export("HOME", home)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Stops at the first command that fails.
    pub fn run(&self, script: &str) -> Ran {
        let mut bash = Command::new("bash");
        bash.args(["-e", "-o", "pipefail", "-c"]);
        bash.arg(format!("PATH=\"$TOOLS:$PATH\"; exec 2>&1\n{script}"));
        let is_the_developers = |name: &String| {
            ["PROBE_RS_", "XDG_", "RUSTFLAGS", "CARGO_TARGET_DIR"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        for name in (std::env::vars().map(|(name, _)| name)).filter(is_the_developers) {
            bash.env_remove(name);
        }
        bash.envs(self.variables.clone());
        bash.current_dir(&self.directory).stdin(Stdio::null());
        let ran = bash.output().unwrap();
        Ran {
            status: ran.status.code().unwrap(),
            output: String::from_utf8_lossy(&ran.stdout).into(),
        }
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn output(&self, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(ran.status, 0, "{script}\n{}", ran.output);
        ran.output
    }
}
