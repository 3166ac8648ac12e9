//! One debugger's connection: answers what concerns threads or `emb`, and relays the rest.

use std::time::Duration;

use emb_decoder::elf::Elf;
use emb_link::gdb::{Client, Connection, GdbError, Incoming, is_console_output, parse_hex};

use super::replies::{ERROR, console, transfer};
use super::threads::{self, GdbThread, Whereabouts};
use crate::identity;
use crate::listing::{Typist, run_typed};

/// How long one side is waited for before the other gets a turn.
const TURN: Duration = Duration::from_millis(20);
/// Features of the server behind that would bypass this one's threads or framing.
const WITHHELD: [&str; 9] = [
    "binary-upload",
    "multiprocess",
    "qXfer:threads",
    "QNonStop",
    "QStartNoAckMode",
    "QThread",
    "QListThreads",
    "qEcho",
    "Reverse",
];

type Result<T> = std::result::Result<T, GdbError>;

pub struct Session<'a> {
    debugger: Connection,
    core: Client<'a>,
    elf: Elf,
    stop: &'a dyn Fn() -> bool,
    /// As of the last stop. Read when first needed.
    threads: Option<Vec<GdbThread>>,
    /// The thread whose registers `g` and `p` mean; `None` for the one in the core.
    selected: Option<u32>,
    /// The thread that is being stepped. GDB insists that a step ends in the thread that it began in,
    /// so this id stays with the core, even into a handler or another thread, until the next continue.
    stepping: Option<u32>,
}

impl<'a> Session<'a> {
    pub fn new(
        debugger: Connection,
        core: Client<'a>,
        elf: Elf,
        stop: &'a dyn Fn() -> bool,
    ) -> Self {
        Self {
            debugger,
            core,
            elf,
            stop,
            threads: None,
            selected: None,
            stepping: None,
        }
    }

    pub fn run(mut self) -> Result<()> {
        while !(self.stop)() {
            let packet = match self.debugger.receive(TURN) {
                Ok(Some(Incoming::Packet(packet))) => packet,
                Ok(Some(Incoming::Interrupt) | None) => continue,
                Err(GdbError::Closed) => break,
                Err(error) => return Err(error),
            };
            match &packet[..] {
                [b'D', ..] => return self.detach(),
                b"k" => return self.core.stub().send(&packet),
                [b'R', ..] => {
                    self.forget_stop();
                    self.core.stub().send(&packet)?;
                }
                b"QStartNoAckMode" => {
                    self.debugger.send(b"OK")?;
                    self.debugger.stop_acknowledging();
                }
                _ => match self.answer(&packet) {
                    Ok(Some(reply)) => self.debugger.send(&reply)?,
                    Ok(None) => break,
                    Err(GdbError::Closed) if packet.starts_with(b"vKill") => {
                        return self.debugger.send(b"OK");
                    }
                    Err(error) => return Err(error),
                },
            }
        }
        Ok(())
    }

    fn detach(mut self) -> Result<()> {
        // Once any client has used process ids with QEMU, it wants one here for good.
        if self.core.request(b"D")? != b"OK" {
            self.core.request(b"D;1")?;
        }
        self.debugger.send(b"OK")?;
        // The debugger acknowledges and hangs up. Closing first could discard the reply.
        let _ = self.debugger.receive(5 * TURN);
        Ok(())
    }

    /// The reply to a packet. `None` if the session ended while it was awaited.
    fn answer(&mut self, packet: &[u8]) -> Result<Option<Vec<u8>>> {
        let text = str::from_utf8(packet).unwrap_or_default();
        let (name, arguments) = text.split_once([':', ',', ';']).unwrap_or((text, ""));
        let reply = match (name, packet) {
            ("qSupported", _) => self.features(),
            ("qXfer", _) if let Some(range) = arguments.strip_prefix("threads:read::") => {
                transfer(&threads::describe(self.threads()), range)
            }
            ("qfThreadInfo", _) => {
                let ids: Vec<_> = self
                    .threads()
                    .iter()
                    .map(|t| format!("{:x}", t.id))
                    .collect();
                format!("m{}", ids.join(",")).into()
            }
            // Unless it is told this, LLDB takes the firmware as not loaded and sets no breakpoint.
            ("qOffsets", _) => b"Text=0;Data=0;Bss=0".into(),
            // `embdbg` leaves QEMU halted unless it announced the halt, and that went to us.
            ("qqemu.sstepbits", _) if self.core.was_halted_by_us() => Vec::new(),
            ("qsThreadInfo", _) => b"l".into(),
            ("qC", _) => format!("QC{:x}", self.threads()[0].id).into(),
            ("qThreadExtraInfo", _) => match self.thread(thread_id(arguments)) {
                Some(thread) => hex::encode(&thread.detail).into(),
                None => ERROR.into(),
            },
            ("qRcmd", _) => return self.monitor(packet, arguments),
            ("vCont?", _) => b"vCont;c;C;s;S".into(),
            ("vCont", _) => {
                let step = arguments
                    .split(';')
                    .find(|action| action.starts_with(['s', 'S']));
                return self.resume(
                    step.map(|step| step.split_once(':').and_then(|(_, id)| thread_id(id))),
                );
            }
            (_, [b'c' | b'C', ..]) => return self.resume(None),
            (_, [b's' | b'S', ..]) => return self.resume(Some(None)),
            (_, [b'H', b'g', ..]) => {
                self.selected = thread_id(&text[text.len().min(2)..]);
                b"OK".into()
            }
            (_, [b'H', ..]) => b"OK".into(),
            (_, [b'T', id @ ..]) => match self.thread(parse_hex(id).map(|id| id as u32)) {
                Some(_) => b"OK".into(),
                None => ERROR.into(),
            },
            (_, b"g") => self.all_registers()?,
            (_, [b'p', number @ ..])
                if let Some(digits) = self.saved_register(parse_hex(number)) =>
            {
                digits.into()
            }
            // A switched-out thread's registers are on its stack, and the core's are not its own.
            (_, [b'G' | b'P', ..]) if !matches!(self.selected_registers(), Whereabouts::Core) => {
                ERROR.into()
            }
            // The reply to `x` is raw memory, which can look like console output. `m` serves instead.
            _ if ["QThread", "QListThreads", "qThreadStop", "j", "x"]
                .iter()
                .any(|p| text.starts_with(p)) =>
            {
                Vec::new()
            }
            ("vRun" | "vAttach", _) | (_, [b'?' | b'F', ..]) => {
                self.forget_stop();
                return Ok(self
                    .relay(packet)?
                    .map(|reply| self.name_stopped_thread(reply)));
            }
            (_, [b'G' | b'P' | b'M' | b'X' | b'v', ..]) => {
                self.threads = None;
                return self.relay(packet);
            }
            _ => return self.relay(packet),
        };
        Ok(Some(reply))
    }

    fn features(&self) -> Vec<u8> {
        let kept = (self.core.features().iter().map(String::as_str)).filter(|feature| {
            !WITHHELD
                .iter()
                .any(|withheld| feature.starts_with(withheld))
        });
        let all: Vec<_> = kept
            .chain(["qXfer:threads:read+", "QStartNoAckMode+"])
            .collect();
        all.join(";").into()
    }

    /// Passes a packet on and waits for its reply, however long the target runs first.
    fn relay(&mut self, packet: &[u8]) -> Result<Option<Vec<u8>>> {
        self.core.stub().send(packet)?;
        while !(self.stop)() {
            let patience = match self.core.stub().receive(TURN)? {
                Some(output) if is_console_output(&output) => {
                    self.debugger.send(&output)?;
                    Duration::from_micros(100)
                }
                Some(reply) => return Ok(Some(reply)),
                None => Duration::from_millis(1),
            };
            match self.debugger.receive(patience) {
                Ok(Some(Incoming::Interrupt)) => self.core.stub().interrupt()?,
                Ok(_) => {}
                Err(GdbError::Closed) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Continues, or steps a thread: `Some(None)` is the one in the core.
    fn resume(&mut self, step: Option<Option<u32>>) -> Result<Option<Vec<u8>>> {
        let stepped = step.map(|id| id.unwrap_or_else(|| self.threads()[0].id));
        if let Some(thread) = self
            .thread(stepped)
            .filter(|t| !matches!(t.registers, Whereabouts::Core))
        {
            let refusal = format!(
                "{} is switched out, so it cannot step. Set a breakpoint and continue.\n",
                thread.name
            );
            let interrupted = format!("T02thread:{:x};", thread.id);
            self.print(&refusal)?;
            return Ok(Some(interrupted.into()));
        }
        self.forget_stop();
        self.stepping = stepped;
        let reply = self.relay(if step.is_some() { b"s" } else { b"c" })?;
        Ok(reply.map(|reply| self.name_stopped_thread(reply)))
    }

    /// Puts the kernel's thread in a stop reply, in place of the server's own.
    fn name_stopped_thread(&mut self, reply: Vec<u8>) -> Vec<u8> {
        let [b'T' | b'S', high, low, fields @ ..] = &reply[..] else {
            return reply;
        };
        let mut named = vec![b'T', *high, *low];
        let is_ours = |field: &[u8]| field.starts_with(b"thread") || field.starts_with(b"core:");
        named.extend(
            fields
                .split_inclusive(|&byte| byte == b';')
                .filter(|f| !is_ours(f))
                .flatten(),
        );
        named.extend(format!("thread:{:x};", self.threads()[0].id).bytes());
        named
    }

    fn monitor(&mut self, packet: &[u8], command: &str) -> Result<Option<Vec<u8>>> {
        let command = hex::decode(command).unwrap_or_default();
        let words: Vec<_> = String::from_utf8_lossy(&command)
            .split_whitespace()
            .map(String::from)
            .collect();
        let Some(("emb", typed)) = words
            .split_first()
            .map(|(first, rest)| (first.as_str(), rest))
        else {
            if words == ["help"] {
                self.print("emb -- what the kernel is doing; see `monitor emb help`\n")?;
            }
            // It may be a reset.
            self.forget_stop();
            return self.relay(packet);
        };
        self.follow_rebuild();
        let output = run_typed(typed, Typist::Remote, &self.elf, &mut self.core);
        self.print(&output.unwrap_or_else(|error| format!("{error:#}\n")))?;
        Ok(Some(b"OK".into()))
    }

    fn print(&mut self, text: &str) -> Result<()> {
        console(text).try_for_each(|packet| self.debugger.send(&packet))
    }

    fn forget_stop(&mut self) {
        (self.threads, self.selected, self.stepping) = (None, None, None);
    }

    /// Takes up the file on disk if it has been rebuilt and the target now holds that build.
    fn follow_rebuild(&mut self) {
        let path = self.elf.path();
        if !identity::looks_loaded(&self.elf, &mut self.core)
            && let Ok(rebuilt) = Elf::open(path)
            && identity::has_same_descriptor(&rebuilt, &mut self.core).unwrap_or(false)
        {
            self.elf = rebuilt;
        }
    }

    /// Never empty: the first is in the core.
    fn threads(&mut self) -> &[GdbThread] {
        if self.threads.is_none() {
            self.follow_rebuild();
        }
        self.threads.get_or_insert_with(|| {
            let mut all = threads::list(&self.elf, &mut self.core);
            if let Some(id) = self.stepping.filter(|&id| id != all[0].id) {
                all.retain(|thread| thread.id != id);
                all[0].id = id;
            }
            all
        })
    }

    fn thread(&mut self, id: Option<u32>) -> Option<&GdbThread> {
        let id = id?;
        self.threads().iter().find(|thread| thread.id == id)
    }

    /// A thread that is gone, as after a reset, gets the core's.
    fn selected_registers(&mut self) -> Whereabouts {
        (self.thread(self.selected)).map_or(Whereabouts::Core, |thread| thread.registers.clone())
    }

    fn all_registers(&mut self) -> Result<Vec<u8>> {
        let whereabouts = self.selected_registers();
        let mut all = self.core.request(b"g")?;
        for (register, place) in self.core.register_map().iter() {
            if let (Some(slot), Some(digits)) = (all.get_mut(place), whereabouts.digits(register)) {
                slot.copy_from_slice(digits.as_bytes());
            }
        }
        Ok(all)
    }

    fn saved_register(&mut self, number: Option<u64>) -> Option<String> {
        let whereabouts = self.selected_registers();
        let mut registers = self.core.register_map().iter();
        whereabouts.digits(
            registers
                .find(|(register, _)| Some(register.number) == number)?
                .0,
        )
    }
}

/// A particular thread's id. 0 and -1 mean any and all.
fn thread_id(digits: &str) -> Option<u32> {
    u32::from_str_radix(digits, 16).ok().filter(|&id| id != 0)
}
