//! A real terminal, on a server of the test's own.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub struct Tmux {
    pub directory: TempDir,
}

impl Tmux {
    /// Runs `command` at 100x30 in a new directory. Its shell then says how it ended, and stays.
    pub fn run(command: &str) -> Self {
        let tmux = Self {
            directory: TempDir::new().unwrap(),
        };
        let script = format!(
            "export LC_ALL=C.UTF-8; unset NO_COLOR; before=$(stty -g)
            sh -c 'echo $$ > pid; exec \"$@\"' sh {command}
            status=$?
            [ \"$before\" = \"$(stty -g)\" ] && modes=restored
            echo \"status $status, modes $modes.\"; read _"
        );
        let directory = tmux.directory.path().to_str().unwrap();
        let size = ["-x", "100", "-y", "30"];
        tmux.command(
            &[
                &["new-session", "-d", "-c", directory],
                &size[..],
                &["sh", "-c", &script],
            ]
            .concat(),
        );
        tmux
    }

    pub fn embtop(arguments: &str) -> Self {
        Self::run(&format!("'{}' {arguments}", env!("CARGO_BIN_EXE_embtop")))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.path("socket"));
        let output = tmux.args(arguments).output().expect("tmux is installed");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn press(&self, keys: &str) -> &Self {
        for key in keys.split_whitespace() {
            self.command(&["send-keys", key]);
        }
        self
    }

    /// The first screen that `accepts`.
    pub fn wait_until(&self, what: &str, accepts: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let found = emb_board::wait_for(what, || {
            std::thread::sleep(std::time::Duration::from_millis(30));
            screen = self.command(&["capture-pane", "-p"]);
            Ok(accepts(&screen).then_some(()))
        });
        assert!(found.is_ok(), "no {what} in:\n{screen}");
        screen
    }

    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    pub fn pid(&self) -> String {
        std::fs::read_to_string(self.path("pid"))
            .unwrap()
            .trim()
            .into()
    }

    /// Waits for the program to end with `status`, and checks that the terminal is as it was.
    pub fn expect_exit(&self, status: u8) -> String {
        let screen = self.wait_for(", modes ");
        assert!(
            screen.contains(&format!("status {status}, modes restored.")),
            "{screen}"
        );
        let flags = "screen #{alternate_on} mouse #{mouse_any_flag} cursor #{cursor_flag}";
        assert_eq!(
            self.command(&["display", "-p", flags]).trim(),
            "screen 0 mouse 0 cursor 1"
        );
        screen
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.command(&["kill-server"]);
    }
}
