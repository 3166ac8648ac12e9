//! Runs embtop headless, and judges it by the capture that it is writing, decoded with no ELF.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use emb_board::{Puppet, wait_for};
use emb_decoder::capture::Reader;
use emb_decoder::model::{Health, Model, Notice, Observer, Started, Step};
use emb_trace_format::Event;
use tempfile::TempDir;

use crate::support::{command, signal};

/// A process that ends with the test.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&mut self, name: &str) -> ExitStatus {
        assert!(signal(name, &self.0.id().to_string()));
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || Ok(self.0.try_wait()?)).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn embtop() -> Command {
    command(Path::new("."), "")
}

/// embtop on the puppet's probe.
pub fn on_probe(puppet: &Puppet) -> Command {
    let mut command = embtop();
    command.arg(&puppet.image.elf);
    command.args([
        "--chip",
        puppet.board.chip(),
        "--probe",
        &puppet.probe.selector(),
    ]);
    command
}

pub struct Watch {
    pub process: Process,
    directory: TempDir,
}

impl Watch {
    pub fn start(command: &mut Command) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let output = File::create(directory.path().join("output")).unwrap();
        command
            .args(["--headless", "--record"])
            .arg(directory.path().join("capture.embt"));
        command.stdout(output.try_clone().unwrap()).stderr(output);
        Self {
            process: Process(command.spawn().unwrap()),
            directory,
        }
    }

    /// Attaches to `puppet`, and waits until it has every step so far.
    pub fn of(puppet: &Puppet) -> Self {
        Self::with(puppet, [""; 0])
    }

    pub fn with(puppet: &Puppet, options: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut watch = Self::start(on_probe(puppet).args(options));
        watch.catch_up(puppet);
        watch
    }

    pub fn capture(&self) -> PathBuf {
        self.directory.path().join("capture.embt")
    }

    /// What it has printed.
    pub fn output(&self) -> String {
        fs::read_to_string(self.directory.path().join("output")).unwrap()
    }

    fn seen(&self) -> Option<Seen> {
        let mut story = Story::default();
        let session = Reader::open(&self.capture(), None)
            .ok()?
            .read_all(&mut story)
            .ok()?;
        Some(Seen {
            story,
            model: session.model().clone(),
        })
    }

    pub fn wait<T>(&mut self, what: &str, check: impl Fn(&Self) -> Option<T>) -> T {
        let found = wait_for(what, || {
            let ended = self.process.0.try_wait()?;
            let found = check(self);
            anyhow::ensure!(
                found.is_some() || ended.is_none(),
                "embtop ended before {what}"
            );
            Ok(found)
        });
        found.unwrap_or_else(|error| {
            let seen = self
                .seen()
                .map(|seen| (*seen.health(), seen.steps().last().copied()));
            panic!("{error}\n{}\n{seen:?}", self.output())
        })
    }

    pub fn until(&mut self, what: &str, holds: impl Fn(&Seen) -> bool) -> Seen {
        self.wait(what, |watch| watch.seen().filter(&holds))
    }

    pub fn until_it_says(&mut self, text: &str) {
        self.wait(text, |watch| watch.output().contains(text).then_some(()));
    }

    /// Waits for the last step that the firmware has taken.
    pub fn catch_up(&mut self, puppet: &Puppet) -> Seen {
        let last = puppet.steps().unwrap() - 1;
        self.until(&format!("step {last}"), |seen| {
            seen.steps().last() == Some(&last)
        })
    }

    /// Quits as Ctrl-C does.
    pub fn quit(&mut self) -> Seen {
        let status = self.process.signal("INT");
        assert_eq!(status.code(), Some(0), "{}", self.output());
        self.seen().expect("the capture decodes")
    }
}

/// A name without its module.
fn short(name: &str) -> &str {
    name.rsplit_once("::").map_or(name, |(_, name)| name)
}

/// What a capture tells, in order.
#[derive(Default)]
pub struct Story {
    /// The numbers of the steps, boot by boot.
    pub steps: Vec<Vec<u32>>,
    /// Each message, and how many steps of its boot came before it.
    pub logs: Vec<(String, usize)>,
    /// Each start of an item, with its latency.
    pub starts: Vec<(String, Option<u64>)>,
}

impl Observer for Story {
    fn notice(&mut self, _: &Model, notice: &Notice<'_>) {
        match notice {
            Notice::Boot => self.steps.push(Vec::new()),
            Notice::Log { log, .. } => {
                let steps = self.steps.last().map_or(0, Vec::len);
                self.logs.push((log.text.clone(), steps));
            }
            _ => {}
        }
    }

    fn event(&mut self, _: &Model, step: &Step) {
        if let (Event::Value { value, .. }, Some(steps)) = (step.event, self.steps.last_mut()) {
            steps.push(value as u32);
        }
    }

    fn started(&mut self, model: &Model, started: &Started) {
        self.starts
            .push((short(&model[started.item].name).into(), started.latency));
    }
}

pub struct Seen {
    pub story: Story,
    pub model: Model,
}

impl Seen {
    pub fn health(&self) -> &Health {
        self.model.health()
    }

    /// The steps of the latest boot.
    pub fn steps(&self) -> &[u32] {
        self.story.steps.last().map_or(&[], Vec::as_slice)
    }

    /// The running item and the pending ones, if all of the only queue is known.
    pub fn queue(&self) -> Option<(Option<&str>, Vec<&str>)> {
        let queue = &self.model.queues().next()?.1.queue;
        let name = |item| short(&self.model.items()[item].name);
        let pending: Vec<_> = queue.pending().map(|entry| name(entry.item)).collect();
        let running = queue.running?.map(|running| name(running.item));
        (queue.length()? as usize == pending.len()).then_some((running, pending))
    }

    #[track_caller]
    pub fn assert_undamaged(&self) {
        let health = self.health();
        let flaws = (
            health.damaged_bytes,
            health.damaged_logs,
            health.contradictions,
        );
        assert_eq!(flaws, (0, 0, 0), "{health:?}");
    }

    /// Each boot has this many steps, each once and in order, and nothing is lost or damaged.
    #[track_caller]
    pub fn assert_whole(&self, boots: &[u32]) {
        let expected: Vec<Vec<u32>> = boots.iter().map(|&steps| (0..steps).collect()).collect();
        assert_eq!(self.story.steps, expected, "{:?}", self.health());
        assert_eq!(self.health().lost, 0, "{:?}", self.health());
        self.assert_undamaged();
    }
}
