//! A GDB with no script, served by `embdbg serve` or from a live link's probe.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use emb_board::{Machine, PATIENCE, repository};
use emb_debugger_plugin::server::{Background, LOOPBACK, Server};
use emb_decoder::elf::Elf;
use emb_decoder::input::Input;
use emb_decoder::session::Session;
use emb_link::gdb::{Client, Connection, Incoming};
use emb_link::{Live, ProbeArgs, Source, Startup};
use serde_json::Value;

use crate::rig::*;

/// The part of `thread apply all` that is about one thread.
pub fn about<'a>(output: &'a str, thread: &str) -> &'a str {
    let mut parts = output.split("\nThread ").skip(1);
    let heads = |part: &&str| {
        part.lines()
            .next()
            .is_some_and(|head| head.contains(&format!("\"{thread}\" (")))
    };
    parts
        .find(heads)
        .unwrap_or_else(|| panic!("there is no {thread} in:\n{output}"))
}

fn check_backtraces(said: &Said) {
    for (thread, entry) in ENTRIES {
        let calls = about(&said.output, thread);
        holds(calls, &[entry]);
        assert!(
            !calls.contains("corrupt stack") && !calls.contains("?? ()"),
            "{calls}"
        );
    }
}

#[test]
fn gdb_without_a_script_lists_work_and_unwinds_every_thread_on_every_core() {
    for (firmware, configuration) in configurations() {
        println!("{firmware:?}");
        let rig = Rig::start(&firmware);
        let server = rig.stub().serve();
        assert!(server.address.starts_with("127.0.0.1:"));
        let mut commands = vec![
            "break one_round",
            "continue",
            "monitor emb work --json",
            "info threads",
            "thread apply all bt",
        ];
        let has_fpu = matches!(
            configuration.machine,
            Machine::Mps2An386 | Machine::Mps2An505
        );
        commands.extend(has_fpu.then_some("thread apply all -s print $s16"));
        commands.push("detach");
        let said = rig.gdb(&server.address, &commands);
        assert_eq!(
            pending(&said.listings()[0], "stalled::STUCK"),
            rig.submitted()
        );
        holds(
            &said.output,
            &[
                "\"stalled::DIRECTOR\" hit Breakpoint 1",
                "(priority 5, waits on semaphore stalled::GATE",
            ],
        );
        check_backtraces(&said);
        if has_fpu {
            let (_, values) = said.output.rsplit_once("stalled::floater").unwrap();
            holds(about(values, "stalled::FLOATER"), &["= 1234.5"]);
        }
        rig.assert_runs();
    }
}

#[test]
fn gdb_shows_the_threads_and_variables_of_a_dump() {
    let rig = Rig::halted();
    let dump = rig.file("unit.embd");
    rig.stub().text(&["dump", "-o", &dump]);
    let server = rig.via(&["--dump", &dump]).serve();
    let read = format!("x/wd {:#x}", rig.address("COMMAND"));
    let said = rig.gdb(
        &server.address,
        &[
            "monitor emb work --json",
            &read,
            "thread apply all bt",
            "continue",
        ],
    );
    assert_eq!(
        pending(&said.listings()[0], "stalled::STUCK"),
        rig.submitted()
    );
    check_backtraces(&said);
    holds(&said.all(), &["COMMAND>:\t0", "A dump cannot run."]);
}

/// GDB as an IDE drives it.
struct Ide {
    process: Process,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Ide {
    /// Does what Cortex-Debug does to attach with the project's `launch.json`.
    fn attach(rig: &Rig, address: &str) -> Self {
        let launch = std::fs::read(repository().join("debugger-plugin/launch.json")).unwrap();
        let launch: Value = serde_json::from_slice(&launch).unwrap();
        let launch = &launch["configurations"][0];
        assert_eq!(
            (&launch["servertype"], &launch["request"]),
            (&"external".into(), &"attach".into())
        );
        let mut gdb = patient(launch["gdbPath"].as_str().unwrap());
        gdb.args(["-nx", "-q", "--interpreter=mi2"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process(gdb.spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let mut ide = Self { process, lines };
        ide.ask("-gdb-set mi-async on");
        ide.console("set remotetimeout 60");
        ide.console("set print demangle on");
        ide.console("set print asm-demangle on");
        ide.ask("-enable-pretty-printing");
        ide.ask(&format!("-file-exec-and-symbols {}", rig.elf_path()));
        ide.ask(&format!("-target-select extended-remote {address}"));
        ide.console("monitor halt");
        ide
    }

    fn send(&mut self, command: &str, is_last: impl Fn(&str) -> bool) -> String {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut text = format!("{command}\n");
        loop {
            let line = self.lines.next().expect(&text).unwrap();
            text += &format!("{line}\n");
            assert!(!line.starts_with("^error"), "{text}");
            if is_last(&line) {
                return text;
            }
        }
    }

    fn ask(&mut self, command: &str) -> String {
        self.send(command, |line| line.starts_with('^'))
    }

    fn console(&mut self, command: &str) -> String {
        self.ask(&format!("-interpreter-exec console \"{command}\""))
    }

    fn until_stop(&mut self, command: &str) -> String {
        self.send(command, |line| line.starts_with("*stopped"))
    }

    /// GDB's number for a thread.
    fn thread(&mut self, name: &str) -> String {
        let all = self.ask("-thread-info");
        let found = all
            .split("{id=\"")
            .find(|thread| thread.contains(&format!("name=\"{name}\"")));
        found.expect(&all).split('"').next().unwrap().into()
    }

    /// Threads, breakpoints, stepping and Ctrl-C, which every way of serving must give.
    fn exercise(&mut self, rig: &Rig) {
        self.ask("-thread-list-ids");
        holds(
            &self.ask("-data-list-register-names"),
            &["\"r0\"", "\"pc\""],
        );
        self.ask("-break-insert stalled::ping");
        holds(
            &self.until_stop("-exec-continue --all"),
            &["breakpoint-hit", "stalled.rs"],
        );
        let (fast, waiter) = (self.thread("stalled::FAST"), self.thread("stalled::WAITER"));
        holds(
            &self.ask("-thread-info"),
            &[&format!("current-thread-id=\"{fast}\"")],
        );
        holds(
            &self.ask(&format!("-stack-list-frames --thread {waiter} 0 20")),
            &["stalled::waiter"],
        );
        self.ask(&format!(
            "-stack-list-variables --thread {waiter} --frame 0 --simple-values"
        ));
        holds(
            &self.console("monitor emb work PING"),
            &["running on stalled::FAST"],
        );

        let pc = format!("-data-evaluate-expression --thread {fast} --frame 0 $pc");
        let value = |reply: String| reply.lines().last().unwrap().to_owned();
        let before = value(self.ask(&pc));
        self.ask("-break-delete");
        holds(
            &self.until_stop(&format!("-exec-step-instruction --thread {fast}")),
            &["end-stepping-range"],
        );
        assert_ne!(value(self.ask(&pc)), before);
        holds(
            &self.until_stop(&format!("-exec-next --thread {fast}")),
            &["end-stepping-range"],
        );

        self.ask("-exec-continue --all");
        rig.assert_runs();
        holds(&self.until_stop("-exec-interrupt"), &["SIGINT"]);
    }

    /// Cortex-Debug's restart button.
    fn restart(&mut self, rig: &Rig) {
        self.console("monitor reset halt");
        holds(&self.console("monitor emb work"), &["the last boot"]);
        self.ask("-break-insert -t stalled::director");
        holds(
            &self.until_stop("-exec-continue --all"),
            &["breakpoint-hit"],
        );
        holds(
            &self.console("monitor emb work"),
            &["stalled::STUCK: priority 5, idle"],
        );
        self.ask("-exec-continue --all");
        rig.assert_runs();
        self.until_stop("-exec-interrupt");
    }
}

#[test]
fn an_ide_debugs_through_a_probe() {
    let rig = Rig::start(&stalled());
    let probe = rig.board.probe().unwrap();
    let server = rig.probe(&probe).serve();
    let mut ide = Ide::attach(&rig, &server.address);
    ide.exercise(&rig);
    let watch = format!("watch *({:#x} as *mut u32)", rig.address("ROUNDS"));
    ide.console(&watch);
    holds(
        &ide.until_stop("-exec-continue --all"),
        &["watchpoint-trigger"],
    );
    ide.ask("-break-delete");
    ide.restart(&rig);
    ide.ask("-break-insert stalled::ping");
    ide.ask("-target-disconnect");
    rig.assert_runs();
    rig.assert_runs();
}

#[test]
fn an_ide_debugs_in_front_of_openocd() {
    let rig = Rig::start(&stalled());
    let mut probe = rig.board.probe().unwrap();
    // QEMU faults on a `bkpt` instruction, so breakpoints must be the comparators.
    let mut openocd = std::process::Command::new("openocd");
    openocd.args([
        "-c",
        &probe.openocd_commands().unwrap(),
        "-c",
        "gdb_port 0; tcl_port disabled; telnet_port disabled; gdb_breakpoint_override hard",
        "-c",
        "cortex_m reset_config sysresetreq",
    ]);
    let mut openocd = Process(openocd.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(openocd.0.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let port = log.find_map(|line| {
        Some(
            line.strip_suffix(" for gdb connections")?
                .rsplit(' ')
                .next()?
                .to_owned(),
        )
    });
    std::thread::spawn(move || log.count());
    let upstream = rig.via(&[
        "--gdb",
        &format!("127.0.0.1:{}", port.expect("OpenOCD to listen")),
    ]);
    assert_eq!(
        pending(&upstream.settled(&["work"]), "stalled::STUCK"),
        rig.submitted()
    );
    rig.assert_runs();

    let server = upstream.serve();
    let mut ide = Ide::attach(&rig, &server.address);
    ide.exercise(&rig);
    ide.restart(&rig);
}

#[test]
fn gdb_and_the_live_view_share_one_probe() {
    let rig = Rig::start(&stalled());
    let probe = rig.board.probe().unwrap();
    let source = Source::Probe {
        probe: ProbeArgs::new(rig.board.chip(), &probe.selector()),
        elf: rig.elf.clone(),
        startup: Startup::Attach,
    };
    let live = Live::start(source, &mut |_| ()).unwrap();
    let server = Background::start(
        (LOOPBACK, 0).into(),
        rig.elf.clone(),
        live.remote().unwrap(),
    )
    .unwrap();
    let mut session = Session::new(Arc::new(rig.elf.clone()));
    let mut follow_until = |done: &dyn Fn(&Input, &Session) -> bool| {
        emb_board::wait_for("the trace", || {
            let input = live.recv_timeout(Duration::from_millis(100));
            input.iter().for_each(|input| session.feed(input, &mut ()));
            Ok(input
                .filter(|input| done(input, &session))
                .map(|_| *session.model().health()))
        })
        .unwrap()
    };
    follow_until(&|input, _| *input == Input::EndOfBacklog);

    let mut ide = Ide::attach(&rig, &server.address().to_string());
    ide.exercise(&rig);
    let halted = follow_until(&|input, _| *input == Input::Halted);
    ide.ask("-target-detach");
    let health = follow_until(&|_, session| session.model().health().events > halted.events + 200);
    // A busy host may let the small ring overflow, but nothing else may cost an event.
    assert_eq!(
        (health.gaps, health.damaged_bytes, health.boots),
        (health.overflows, 0, 1)
    );
    assert!(server.next_failure().is_none());
}

#[test]
fn the_selected_threads_registers_are_not_taken_for_the_running_ones() {
    let rig = Rig::halted();
    rig.set_up("gdb");
    let server = rig.stub().serve();
    let said = rig.gdb(
        &server.address,
        &[
            "thread 2",
            "emb threads DIRECTOR",
            "thread 1",
            "emb threads DIRECTOR",
        ],
    );
    holds(
        &said.output,
        &[
            "* stalled::DIRECTOR",
            "no backtrace",
            "* stalled::DIRECTOR",
            "stalled::director",
        ],
    );
}

#[test]
fn a_visitor_that_is_no_debugger_does_not_halt_the_core() {
    let rig = Rig::start(&stalled());
    let probe = rig.board.probe().unwrap();
    let server = rig.probe(&probe).serve();
    let mut browser = std::net::TcpStream::connect(&server.address).unwrap();
    browser.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(
        std::io::Read::read(&mut browser, &mut [0; 16]).unwrap_or(0),
        0
    );
    assert!(probe.log().left_undisturbed());
}

#[test]
fn a_handler_is_a_thread_of_its_own_above_the_one_that_it_interrupted() {
    let rig = Rig::start(&stalled());
    let probe = rig.board.probe().unwrap();
    let server = rig.probe(&probe).serve();
    let said = rig.gdb(
        &server.address,
        &[
            "break TIMER",
            "continue",
            "info threads",
            "thread apply all bt",
            "monitor emb threads IDLE",
        ],
    );
    holds(&said.output, &["\"TIMER\" hit Breakpoint 1"]);
    holds(
        about(&said.output, "emb::IDLE"),
        &["interrupted", "idle_thread"],
    );
    holds(
        &said.errors,
        &["idle_thread", "the core is in the handler of TIMER"],
    );
    check_backtraces(&said);
}

#[test]
fn raw_memory_is_never_taken_for_console_output() {
    let upstream = std::net::TcpListener::bind((LOOPBACK, 0)).unwrap();
    let behind = upstream.local_addr().unwrap().to_string();
    let elf = repository().join("debugger-plugin/tests/fixtures/version-1.elf");
    let server = Server::bind((LOOPBACK, 0).into(), Elf::open(elf).unwrap()).unwrap();
    let done = AtomicBool::new(false);
    let seen = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut core = Connection::new(upstream.accept().unwrap().0).unwrap();
            while let Ok(Some(Incoming::Packet(packet))) = core.receive(PATIENCE) {
                let reply: &[u8] = match packet[..] {
                    [b'q', b'S', ..] => b"binary-upload+",
                    [b'x', ..] => b"O",
                    _ => b"",
                };
                core.send(reply).unwrap();
            }
        });
        scope.spawn(|| server.serve_in_front_of(&behind, &|| done.load(Relaxed), &mut drop));
        let seen = Client::connect(&server.address().unwrap().to_string())
            .and_then(|mut client| Ok((client.features().join(";"), client.request(b"x0,1")?)));
        done.store(true, Relaxed);
        seen
    });
    let (features, reply) = seen.unwrap();
    assert!(!features.contains("binary-upload") && reply.is_empty());
}

/// probe-rs's own nRF51 algorithm runs on QEMU's micro:bit.
#[test]
fn load_programs_a_blank_chip_through_a_probe_and_keeps_the_rest_of_its_flash() {
    const SETTINGS: u32 = 0x3_fc00;
    const NVMC_CONFIG: u32 = 0x4001_e504;
    let image = stalled()
        .machine(Machine::Microbit)
        .profile(emb_board::Profile::Tiny)
        .checked(true);
    let blank = emb_board::Qemu::blank(Machine::Microbit).timing(emb_board::Timing::Free);
    let rig = Rig {
        elf: Elf::open(&image.build().unwrap().elf).unwrap(),
        board: blank.start().unwrap(),
    };
    for (address, word) in [
        (NVMC_CONFIG, 2),
        (NVMC_CONFIG + 4, SETTINGS),
        (NVMC_CONFIG, 1),
        (SETTINGS, 42),
    ] {
        rig.board.write(address, &word.to_le_bytes()).unwrap();
    }
    let probe = rig.board.probe().unwrap();
    let server = rig.probe(&probe).serve();
    let commands = [
        "load",
        "compare-sections -r",
        "break emb::thread::Thread::main",
        "continue",
        "monitor emb threads",
    ];
    let said = rig.gdb(&server.address, &commands).all();
    holds(
        &said,
        &[
            "Loading section .text",
            "matched",
            "Breakpoint 1",
            "stalled::DIRECTOR",
        ],
    );
    assert!(!said.contains("MIS-MATCHED"), "{said}");
    assert_eq!(rig.board.read_word(SETTINGS).unwrap(), 42);
}
