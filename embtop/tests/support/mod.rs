//! What the tests of the user interface share.

pub mod plant;
mod screen;
mod tmux;
pub mod xterm;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use emb_decoder::capture::Reader;
use emb_decoder::stats::{Report, Stats};
use embtop::Effect;
use ratatui::buffer::Cell;
use ratatui::style::Modifier;
use tempfile::TempDir;

pub use screen::{Screen, VIEWS};
pub use tmux::Tmux;

pub fn is_long() -> bool {
    std::env::var_os("EMB_LONG").is_some()
}

pub fn mouse(kind: MouseEventKind, column: u16, row: u16) -> Event {
    Event::Mouse(MouseEvent {
        kind,
        column,
        row,
        modifiers: KeyModifiers::NONE,
    })
}

impl Screen {
    fn lines(&mut self, wanted: fn(&[Cell]) -> bool) -> Vec<String> {
        let buffer = self.draw();
        let rows = buffer
            .content
            .chunks(self.size.0.into())
            .filter(|row| wanted(row));
        rows.map(|row| {
            row.iter()
                .map(Cell::symbol)
                .collect::<String>()
                .trim_end()
                .into()
        })
        .collect()
    }

    pub fn text(&mut self) -> String {
        self.lines(|_| true).join("\n")
    }

    /// The words of the first line that has `text`, one space apart.
    #[track_caller]
    pub fn line(&mut self, text: &str) -> String {
        let screen = self.text();
        let mut lines = screen.lines().map(squeezed);
        (lines.find(|line| line.contains(text)))
            .unwrap_or_else(|| panic!("no {text:?} in:\n{screen}"))
    }

    /// Presses `key`, and writes the capture that it asks for.
    pub fn save(&mut self, key: char, directory: &TempDir) -> PathBuf {
        let Some(Effect::Save(clip)) = self.send(&Event::Key(KeyCode::Char(key).into())) else {
            panic!("{key} saves nothing");
        };
        clip.save(directory.path()).unwrap()
    }

    /// The words of the selected row.
    pub fn selected(&mut self) -> String {
        let is_bar = |row: &[Cell]| {
            row.iter()
                .all(|cell| cell.modifier.contains(Modifier::REVERSED))
        };
        squeezed(&self.lines(is_bar).concat())
    }

    #[track_caller]
    pub fn click(&mut self, text: &str) -> &mut Self {
        let screen = self.text();
        let place = screen
            .lines()
            .zip(0..)
            .find_map(|(line, row)| Some((line[..line.find(text)?].chars().count() as u16, row)));
        let (column, row) = place.unwrap_or_else(|| panic!("no {text:?} in:\n{screen}"));
        self.send(&mouse(MouseEventKind::Down(MouseButton::Left), column, row));
        self
    }
}

fn squeezed(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The statistics of a capture, read with no ELF.
pub fn report(capture: &Path) -> Report {
    let mut stats = Stats::default();
    let session = Reader::open(capture, None).and_then(|mut reader| reader.read_all(&mut stats));
    stats.report(session.unwrap().model())
}

pub fn command(directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_embtop"));
    command
        .current_dir(directory)
        .args(arguments.split_whitespace())
        .stdin(Stdio::null());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PROBE_RS_")) {
        command.env_remove(name);
    }
    command
}

pub fn signal(name: &str, pid: &str) -> bool {
    let sent = Command::new("sh")
        .args(["-c", "kill -s $0 $1", name, pid])
        .output();
    sent.unwrap().status.success()
}

/// The exit status, standard output and standard error.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}
