//! Runs the tools' commands in the manual's code blocks and in each `--help`.
//!
//! A board is one on QEMU, and a server is a mock. A command that would open the UI gets `--headless`.
//! After a `$` prompt, the lines that follow must be in the output, numbers aside.

use std::io::Write;
use std::net::TcpListener;
use std::sync::LazyLock;

use emb_board::{Firmware, Order, Puppet, Qemu, repository, wait_for};

use crate::is_long;
use crate::page::Page;
use crate::shell::{Shell, TOOLS};

/// These pages have tests of their own.
const FOLLOWED_WHOLE: [&str; 3] = ["getting-started.md", "install.md", "sensor-hub.md"];

struct Example {
    command: String,
    shown: Vec<String>,
}

fn examples(block: &str) -> Vec<Example> {
    let mut examples = Vec::new();
    let mut prompted = false;
    for line in block.lines().map(str::trim) {
        if prompted && !line.starts_with("$ ") {
            let Example { shown, .. } = examples.last_mut().unwrap();
            shown.push(line.into());
            continue;
        }
        let command = line.trim_start_matches("$ ").split(" #").next().unwrap();
        let mut programs = command
            .split(" | ")
            .filter_map(|part| part.split(' ').next());
        let is_ours = programs.any(|name| TOOLS.contains(&name) || name == "babeltrace2");
        prompted = is_ours && line.starts_with("$ ");
        examples.extend(is_ours.then(|| Example {
            command: command.trim_end().into(),
            shown: Vec::new(),
        }));
    }
    examples
}

/// The files that examples name without making them, and their contents.
static FILES: LazyLock<Vec<(&str, Vec<u8>)>> = LazyLock::new(|| {
    let shell = Shell::new();
    let read = |name| std::fs::read(shell.path(name)).unwrap();
    shell.output("embtop --demo --headless --duration 2s --record run.embt");

    let puppet = ticking();
    let (elf, probe) = (puppet.image.elf.display(), puppet.probe.selector());
    shell.output(&format!(
        "embtop '{elf}' --chip Cortex-M3 --probe '{probe}' --headless --duration 500ms --record live.embt
         embtrace export live.embt --format raw -o trace.bin"
    ));

    let crash = Firmware::new("crash").build().unwrap();
    let board = Qemu::new(&crash).start().unwrap();
    let probe = board.probe().unwrap();
    let (elf, selector) = (crash.elf.display(), probe.selector());
    let save = format!("embdbg crash '{elf}' --chip Cortex-M3 --probe '{selector}' -o upload.bin");
    wait_for("a crash", || {
        Ok((shell.run(&save).status == 0).then_some(()))
    })
    .unwrap();

    let budgets = Page::open("docs/analyses.md");
    vec![
        ("run.embt", read("run.embt")),
        ("before.embt", read("run.embt")),
        ("after.embt", read("run.embt")),
        ("budgets.toml", budgets.block_with("[queue.").into()),
        ("firmware.elf", std::fs::read(&puppet.image.elf).unwrap()),
        ("trace.bin", read("trace.bin")),
        ("releases/v1.elf", std::fs::read(&crash.elf).unwrap()),
        ("upload.bin", read("upload.bin")),
    ]
});

fn ticking() -> Puppet {
    let puppet = Puppet::start().unwrap();
    puppet.order(Order::Tick).unwrap();
    puppet
}

/// Runs the examples in order, in one directory.
fn follow(source: &str, examples: &[Example]) {
    if examples.is_empty() {
        return;
    }
    let shell = Shell::new().at_home();
    shell.output("mkdir releases captures");
    for (name, bytes) in &*FILES {
        std::fs::write(shell.path(name), bytes).unwrap();
    }
    for example in examples {
        println!("{source}: {}", example.command);
        example.try_in(&shell);
    }
}

/// Replaces the word after `option`.
fn with_value(command: &str, option: &str, value: &str) -> String {
    let mut words: Vec<_> = command.split(' ').collect();
    if let Some(place) = words.iter().position(|word| *word == option) {
        words[place + 1] = value;
    }
    words.join(" ")
}

/// The words of a line, without its numbers, their units and build ids.
fn shape(line: &str) -> String {
    let is_figure = |word: &str| {
        word.contains(|letter: char| letter.is_ascii_digit())
            || u32::from_str_radix(word, 16).is_ok()
            || ["", "ns", "us", "ms", "s"].contains(&word)
    };
    let words = line.split(|letter: char| !letter.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !is_figure(word)).collect();
    words.join(" ")
}

impl Example {
    fn has(&self, wanted: &str) -> bool {
        self.command.split(' ').any(|word| word == wanted)
    }

    fn try_in(&self, shell: &Shell) {
        let mut command = self.command.replace("nc localhost 9091", "cat trace.bin");
        if command.starts_with("embtop") && !self.has("--doctor") {
            if !self.has("--headless") {
                command += " --headless";
            }
            if !self.has("--duration") {
                command += " --duration 200ms";
            }
        }
        if self.has("--chip") {
            self.try_on_a_board(shell, &command);
        } else if self.has("--tcp") {
            let [trace, log] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            for (option, server) in [("--tcp", &trace), ("--tcp-log", &log)] {
                command = with_value(&command, option, &server.local_addr().unwrap().to_string());
            }
            let bytes = std::fs::read(shell.path("trace.bin")).unwrap();
            std::thread::spawn(move || trace.accept()?.0.write_all(&bytes));
            shell.run(&command).assert(0, "puppet::");
        } else if self.has("--serial") {
            let firmware = Firmware::new("puppet");
            let puppet = Puppet::start_with(firmware, |qemu| qemu.serial("pty")).unwrap();
            let said = puppet.board.wait_for_output("(label serial0)").unwrap();
            let port = said.split(' ').find(|word| word.starts_with("/dev/"));
            puppet.order(Order::UseUart).unwrap();
            puppet.order(Order::Tick).unwrap();
            let command = with_value(&command, "--serial", port.unwrap());
            // On a loaded machine the duration can end before the first bytes arrive.
            let arrived = || {
                Ok(shell
                    .run(&command)
                    .output
                    .contains("puppet::")
                    .then_some(()))
            };
            wait_for("a trace on the serial port", arrived).unwrap();
        } else {
            assert_eq!(self.complaint(shell, &command), None);
        }
    }

    /// The board runs the scenario whose names the example shows, if it shows any.
    fn try_on_a_board(&self, shell: &Shell, command: &str) {
        let through =
            |probe: &str| with_value(command, "--chip", &format!("Cortex-M3 --probe '{probe}'"));
        let scenario = self.shown.iter().find_map(|line| {
            let module = line.split_once("::")?.0.rsplit(' ').next()?;
            let source = repository().join(format!("kernel/scenarios/src/{module}.rs"));
            source.exists().then(|| module.replace('_', "-"))
        });
        let mut complaint = None;
        let mut until_it_agrees = |command: &str| {
            wait_for("the board to agree", || {
                complaint = self.complaint(shell, command);
                Ok(complaint.is_none().then_some(()))
            })
        };
        let agreed = if let Some(scenario) = scenario {
            let image = Firmware::new(&scenario).build().unwrap();
            let board = Qemu::new(&image).start().unwrap();
            let (probe, elf) = (board.probe().unwrap(), format!("'{}'", image.elf.display()));
            until_it_agrees(&through(&probe.selector()).replace("firmware.elf", &elf))
        } else {
            let puppet = ticking();
            until_it_agrees(&through(&puppet.probe.selector()))
        };
        assert!(agreed.is_ok(), "{}", complaint.unwrap());
    }

    fn complaint(&self, shell: &Shell, command: &str) -> Option<String> {
        let ran = shell.run(command);
        let may_judge = self.has("check") || self.has("--deny");
        if ran.status > i32::from(may_judge) {
            return Some(format!("{command}: status {}\n{}", ran.status, ran.output));
        }
        let mut lines = ran.output.lines().map(shape);
        let mut shown = self.shown.iter().filter(|line| !shape(line).is_empty());
        let missing = shown.find(|shown| !lines.any(|line| line == shape(shown)))?;
        Some(format!(
            "{command}: no line like\n{missing}\nin\n{}",
            ran.output
        ))
    }
}

#[test]
fn the_manuals_commands_work_and_print_what_it_shows() {
    let mut count = 0;
    for page in Page::all() {
        if !FOLLOWED_WHOLE.iter().any(|name| page.path.ends_with(name)) {
            let blocks = page.blocks.iter();
            let examples: Vec<_> = blocks.flat_map(|(_, text)| examples(text)).collect();
            follow(&page.path.to_string_lossy(), &examples);
            count += examples.len();
        }
    }
    assert!(count > 20, "only {count} commands were found");

    // A short run leaves this firmware to the tests of isolation, which build it their own way.
    if is_long() {
        let page = Page::open("docs/partitions.md");
        let script = format!("cd \"$EMB\"\n{}", page.block_with("--bin minimal"));
        let shell = Shell::new().export("EMB", repository());
        shell.run(&script).assert(0, "total Ok(99)");
    }
}

#[test]
fn each_help_has_examples_that_work() {
    let shell = Shell::new();
    let of_embtrace = [
        "decode", "stats", "who", "why", "lint", "check", "diff", "export",
    ];
    let commands = of_embtrace.map(|name| format!("embtrace {name}"));
    for command in TOOLS.into_iter().chain(commands.iter().map(String::as_str)) {
        let help = shell.output(&format!("{command} --help"));
        let examples = examples(help.split_once("\nExamples:\n").expect(&help).1);
        assert!(examples.len() >= 2, "{help}");
        follow(&format!("{command} --help"), &examples);
    }
}
