//! A board with firmware on it, and the programs that a user would point at it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use emb_board::{Board, Firmware, Machine, PATIENCE, Profile, Qemu, VirtualProbe, repository};
use emb_decoder::elf::Elf;
use serde_json::Value;

pub const EMBDBG: &str = env!("CARGO_BIN_EXE_embdbg");

/// `stalled` in every configuration, or else in four that pair each value with every other.
pub fn configurations() -> Vec<(Firmware, Configuration)> {
    let covering = [
        (Machine::Mps2An385, [false, false, true]),
        (Machine::Microbit, [true, true, true]),
        (Machine::Mps2An386, [false, true, false]),
        (Machine::Mps2An505, [true, false, false]),
    ];
    let switches = (0..8).map(|n| [n & 1 != 0, n & 2 != 0, n & 4 != 0]);
    let all = switches.flat_map(|switches| Machine::ALL.map(|machine| (machine, switches)));
    let long = std::env::var_os("EMB_LONG").is_some();
    (all.filter(|wanted| long || covering.contains(wanted)))
        .map(|(machine, [tiny, checked, traced])| {
            let profile = if tiny { Profile::Tiny } else { Profile::Base };
            let firmware = stalled().machine(machine).profile(profile).checked(checked);
            let firmware = if traced {
                firmware
            } else {
                firmware.untraced()
            };
            (firmware, Configuration { machine, traced })
        })
        .collect()
}

#[derive(Clone, Copy, Debug)]
pub struct Configuration {
    pub machine: Machine,
    pub traced: bool,
}

pub fn stalled() -> Firmware {
    Firmware::new("stalled")
}

/// The last line of a firmware's source that holds `text`, as the listings print it.
pub fn line(binary: &str, text: &str) -> String {
    let file = format!("src/bin/{binary}.rs");
    let source = std::fs::read_to_string(repository().join("tests/firmware").join(&file)).unwrap();
    let found = (1..)
        .zip(source.lines())
        .filter(|(_, line)| line.contains(text))
        .last();
    format!("{file}:{}", found.expect(text).0)
}

pub struct Rig {
    pub board: Board,
    pub elf: Elf,
}

impl Rig {
    /// Runs a firmware until it says that it is ready.
    pub fn start(firmware: &Firmware) -> Self {
        let rig = Self::with(firmware, |qemu| qemu);
        rig.board.wait_for_output("ready\n").unwrap();
        rig
    }

    /// `stalled`, stopped before a round. With no `detach`, QEMU stays so.
    pub fn halted() -> Self {
        let rig = Self::start(&stalled());
        rig.gdb(
            &rig.board.gdb_address().to_string(),
            &["break one_round", "continue", "delete", "disconnect"],
        )
        .success();
        rig
    }

    pub fn with(firmware: &Firmware, options: impl FnOnce(Qemu) -> Qemu) -> Self {
        let image = firmware.build().unwrap();
        Self {
            board: options(Qemu::new(&image)).start().unwrap(),
            elf: Elf::open(&image.elf).unwrap(),
        }
    }

    pub fn elf_path(&self) -> &str {
        self.elf.path().to_str().unwrap()
    }

    /// A path that goes away with the board.
    pub fn file(&self, name: &str) -> String {
        self.board.directory().join(name).to_str().unwrap().into()
    }

    /// The items that the firmware says it submitted to its stuck queue.
    pub fn submitted(&self) -> Vec<String> {
        let output = self.board.output();
        let names: Vec<_> = output
            .lines()
            .filter_map(|line| line.strip_prefix("submitted "))
            .collect();
        names[..4].iter().map(|&name| name.into()).collect()
    }

    pub fn address(&self, name: &str) -> u32 {
        let found = self.elf.statics().find(|(found, _)| *found == name);
        found.expect(name).1.start as u32
    }

    pub fn command(&self, command: u32) {
        self.board
            .write(self.address("COMMAND"), &command.to_le_bytes())
            .unwrap();
    }

    /// Returns once the firmware's loop has gone round again.
    pub fn assert_runs(&self) {
        let rounds = || self.board.read_word(self.address("ROUNDS"));
        let before = rounds().unwrap();
        emb_board::wait_for("the firmware to run", || {
            Ok((rounds()? != before).then_some(()))
        })
        .unwrap();
    }

    pub fn stub(&self) -> Via<'_> {
        self.via(&["--gdb", &self.board.gdb_address().to_string()])
    }

    pub fn probe(&self, probe: &VirtualProbe) -> Via<'_> {
        self.via(&["--chip", self.board.chip(), "--probe", &probe.selector()])
    }

    pub fn via(&self, options: &[&str]) -> Via<'_> {
        Via::new(self.elf_path(), options)
    }

    /// Runs GDB's commands against the server at `address`.
    pub fn gdb(&self, address: &str, commands: &[&str]) -> Said {
        let mut gdb = patient("gdb-multiarch");
        gdb.env("HOME", self.board.directory())
            .env_remove("XDG_CONFIG_HOME");
        gdb.args([
            "-batch",
            "-ex",
            "set remotetimeout 60",
            "-ex",
            &format!("target extended-remote {address}"),
        ]);
        gdb.args(commands.iter().flat_map(|command| ["-ex", command]));
        Said::by(gdb.arg(self.elf_path()))
    }

    /// Does what a user does once, in a home directory that goes away with the board.
    pub fn set_up(&self, debugger: &str) {
        let mut setup = patient(EMBDBG);
        setup
            .env("HOME", self.board.directory())
            .env_remove("XDG_CONFIG_HOME");
        Said::by(setup.args(["setup", debugger])).success();
    }
}

/// `embdbg` with an ELF and a way to reach the target.
pub struct Via<'a> {
    pub elf: &'a str,
    options: Vec<String>,
}

impl<'a> Via<'a> {
    pub fn new(elf: &'a str, options: &[&str]) -> Self {
        let options = options.iter().map(|&option| option.into()).collect();
        Self { elf, options }
    }

    fn command(&self, words: &[&str]) -> Vec<String> {
        let words = [&words[..1], &[self.elf], &words[1..]].concat();
        words
            .into_iter()
            .map(String::from)
            .chain(self.options.clone())
            .collect()
    }

    pub fn run(&self, words: &[&str]) -> Said {
        Said::by(patient(EMBDBG).args(self.command(words)))
    }

    pub fn text(&self, words: &[&str]) -> String {
        self.run(words).success()
    }

    pub fn json(&self, words: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[words, &["--json"]].concat())).unwrap()
    }

    /// The listing of a moment at which the kernel was between updates.
    pub fn settled(&self, words: &[&str]) -> Value {
        let attempt = || Ok(Some(self.json(words)).filter(|listing| listing["consistent"] == true));
        emb_board::wait_for("a consistent listing", attempt).unwrap()
    }

    pub fn spawn(&self, words: &[&str]) -> Process {
        Process(
            Command::new(EMBDBG)
                .args(self.command(words))
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn serve(&self) -> Served {
        let mut process = self.spawn(&["serve", "--port", "0"]);
        let mut line = String::new();
        BufReader::new(process.0.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        Served {
            address: line.split_whitespace().last().unwrap().into(),
            _process: process,
        }
    }
}

pub struct Served {
    pub address: String,
    _process: Process,
}

/// A program that ends with the test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A command that fails instead of hanging, and that no probe settings of the user's reach.
pub fn patient(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("timeout");
    command
        .arg(PATIENCE.as_secs().to_string())
        .arg(program.as_ref());
    command
        .env_remove("PROBE_RS_CHIP")
        .env_remove("PROBE_RS_PROBE");
    command
}

#[derive(Debug)]
pub struct Said {
    pub code: Option<i32>,
    pub output: String,
    pub errors: String,
}

impl Said {
    pub fn by(command: &mut Command) -> Self {
        let ended = command.stdin(Stdio::null()).output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: ended.status.code(),
            output: text(&ended.stdout),
            errors: text(&ended.stderr),
        }
    }

    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.output, self.errors);
        self.output
    }

    /// A refusal gives a cause and a next step in at most two lines, and lists nothing.
    #[track_caller]
    pub fn refuses(self, phrases: &[&str]) {
        assert_eq!((self.code, &*self.output), (Some(2), ""), "{}", self.errors);
        assert!(self.errors.lines().count() <= 2, "{}", self.errors);
        holds(&self.errors, phrases);
    }

    /// GDB prints what a monitor command says on standard error.
    pub fn all(&self) -> String {
        format!("{}{}", self.output, self.errors)
    }

    pub fn listings(&self) -> Vec<Value> {
        let all = self.all();
        let lines = all.lines().filter(|line| line.starts_with('{'));
        lines
            .map(|line| serde_json::from_str(line).expect(&all))
            .collect()
    }
}

/// Asserts that `text` has each phrase, in this order.
#[track_caller]
pub fn holds(text: &str, phrases: &[&str]) {
    let mut rest = text;
    for phrase in phrases {
        let Some((_, after)) = rest.split_once(phrase) else {
            panic!("{phrase:?} is missing, or out of order, in:\n{text}");
        };
        rest = after;
    }
}

/// The row of a JSON list whose `key` is `name`.
#[track_caller]
pub fn row<'a>(rows: &'a Value, key: &str, name: &str) -> &'a Value {
    let found = rows
        .as_array()
        .and_then(|rows| rows.iter().find(|row| row[key] == name));
    found.unwrap_or_else(|| panic!("there is no {name} in {rows}"))
}

#[track_caller]
pub fn column(rows: &Value, key: &str) -> Vec<String> {
    let text = |row: &Value| row[key].as_str().unwrap_or_default().to_owned();
    rows.as_array().expect(key).iter().map(text).collect()
}

/// The items pending on a queue of a `work` or `crash` listing.
#[track_caller]
pub fn pending(listing: &Value, queue: &str) -> Vec<String> {
    column(&row(&listing["queues"], "name", queue)["pending"], "item")
}

/// The threads of `stalled`, each with the function that it was started in.
pub const ENTRIES: [(&str, &str); 7] = [
    ("stalled::OWNER", "stalled::owner"),
    ("stalled::RIVAL", "stalled::rival"),
    ("stalled::FAST", "WorkQueue::serve"),
    ("stalled::STUCK", "WorkQueue::serve"),
    ("stalled::WAITER", "stalled::waiter"),
    ("stalled::FLOATER", "stalled::floater"),
    ("stalled::DIRECTOR", "stalled::director"),
];
