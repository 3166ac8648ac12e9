//! A bare core behind a probe, speaking the remote protocol.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use emb_decoder::memory::MemoryError;
use emb_link::Target;
use emb_link::cortex_m::{Access, Core, HaltReason, Register, State};
use emb_link::gdb::{GdbError, Stub, parse_hex, unescape};

use super::flashing::Flashing;
use super::replies::{self, ERROR, Feature};

/// How often a running core is asked whether it has halted. The probe may be shared with a trace.
const HALT_POLL: Duration = Duration::from_millis(10);
/// Below this lies the code region, where a write may be ignored without a fault.
const RAM_START: u64 = 0x2000_0000;
const BKPT: [u8; 2] = [0x00, 0xbe];
/// The registers of a `g` packet, r0 to xpsr. The rest are read only when a debugger asks.
const CORE_REGISTERS: u8 = 17;
const HELP: &str = "halt -- halt the core\nreset [halt|init] -- reset the chip, and halt before its first instruction\n";

type Result<T> = std::result::Result<T, MemoryError>;

/// Where the debug unit keeps one of GDB's registers.
#[derive(Clone, Copy)]
enum Location {
    Word(Register),
    /// One byte of [`Register::SPECIAL`].
    Special(u32),
    /// This single-precision register and the next.
    Double(u8),
}

/// Halts the core, and on being dropped leaves it running without breakpoints.
pub struct CoreStub<'a> {
    target: &'a mut dyn Target,
    features: Vec<Feature>,
    locations: Vec<Location>,
    replies: VecDeque<Vec<u8>>,
    running: bool,
    interrupted: bool,
    /// The core registers since the last halt, as every thread's `g` packet starts from them.
    cached_registers: Option<Vec<u8>>,
    /// Breakpoints in RAM that no comparator was free for, with the instructions that they replace.
    patches: HashMap<u32, [u8; 2]>,
    watchpoints: HashMap<u32, &'static str>,
    flashing: Flashing,
}

impl<'a> CoreStub<'a> {
    pub fn attach(target: &'a mut dyn Target) -> std::result::Result<Self, GdbError> {
        let mut core = Core::new(target);
        let has_fpu = core
            .halt()
            .and_then(|()| core.has_fpu())
            .map_err(link_error)?;
        let word = |name: &str, kind| (name.to_owned(), 32, kind);
        let mut system = vec![word("msp", "data_ptr"), word("psp", "data_ptr")];
        system.extend(
            ["primask", "basepri", "faultmask", "control"].map(|name| word(name, "uint32")),
        );
        let mut features = vec![replies::core_feature(), ("m-system", system)];
        let mut locations: Vec<_> = (0..=Register::PSP.0)
            .map(|n| Location::Word(Register(n)))
            .collect();
        locations.extend((0..4).map(Location::Special));
        if has_fpu {
            let doubles = (0..16).map(|n| (format!("d{n}"), 64, "ieee_double"));
            features.push(("vfp", doubles.chain([word("fpscr", "uint32")]).collect()));
            locations.extend((0..16).map(|n| Location::Double(2 * n)));
            locations.push(Location::Word(Register::FPSCR));
        }
        Ok(Self {
            target,
            features,
            locations,
            replies: VecDeque::new(),
            running: false,
            interrupted: false,
            cached_registers: None,
            patches: HashMap::new(),
            watchpoints: HashMap::new(),
            flashing: Flashing::default(),
        })
    }

    fn core(&mut self) -> Core<'_> {
        Core::new(self.target)
    }

    /// The reply to a packet, if it has one yet.
    fn answer(&mut self, packet: &[u8]) -> Result<Option<Vec<u8>>> {
        let done = |ok: bool| Vec::from(if ok { b"OK" } else { ERROR });
        if !matches!(packet, [b'g' | b'p' | b'm' | b'Z' | b'z', ..]) {
            self.cached_registers = None;
        }
        Ok(Some(match packet {
            _ if let Some(reply) = replies::introduction(packet, &self.features) => reply,
            b"?" => b"S05".into(),
            b"g" => self.core_registers()?,
            [b'p', number @ ..] => match self.location(number) {
                Some(location) => hex::encode(self.register(location)?).into(),
                None => ERROR.into(),
            },
            [b'P', assignment @ ..] => done(self.assign(assignment)?),
            [b'M', write @ ..] => done(self.write(write, |data| hex::decode(data).ok())?),
            [b'X', write @ ..] => done(self.write(write, |data| Some(unescape(data)))?),
            [b'Z', kind @ b'0'..=b'4', b',', place @ ..] => done(self.set_trap(*kind, place)?),
            [b'z', kind @ b'0'..=b'4', b',', place @ ..] => done(self.clear_trap(*kind, place)?),
            b"s" => {
                if !self.skip_bkpt()? {
                    self.core().step()?;
                }
                self.stop_reply()?
            }
            b"c" => {
                self.skip_bkpt()?;
                self.core().resume()?;
                self.running = true;
                return Ok(None);
            }
            [b'R', ..] => return self.core().reset_and_halt().map(|()| None),
            b"k" => return Ok(None),
            [b'D', ..] => done(true),
            _ if packet.starts_with(b"vKill") => done(true),
            _ if let Some(command) = packet.strip_prefix(b"qRcmd,") => self.monitor(command)?,
            _ => Vec::new(),
        }))
    }

    fn monitor(&mut self, command: &[u8]) -> Result<Vec<u8>> {
        let command = hex::decode(command).unwrap_or_default();
        let command = String::from_utf8_lossy(&command);
        match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["reset"] | ["reset", "halt" | "init"] => self.core().reset_and_halt()?,
            ["halt"] => self.core().halt()?,
            ["help"] => self.replies.extend(replies::console(HELP)),
            _ => {
                self.replies
                    .extend(replies::console("unknown command; try `monitor help`\n"));
                return Ok(ERROR.into());
            }
        }
        Ok(b"OK".into())
    }

    fn location(&self, number: &[u8]) -> Option<Location> {
        self.locations
            .get(usize::try_from(parse_hex(number)?).ok()?)
            .copied()
    }

    fn core_registers(&mut self) -> Result<Vec<u8>> {
        if let Some(digits) = &self.cached_registers {
            return Ok(digits.clone());
        }
        let mut digits = Vec::new();
        for selector in 0..CORE_REGISTERS {
            digits.extend(hex::encode(self.register(Location::Word(Register(selector)))?).bytes());
        }
        Ok(self.cached_registers.insert(digits).clone())
    }

    fn register(&mut self, location: Location) -> Result<Vec<u8>> {
        let mut read = |register| self.core().register(register).map(u32::to_le_bytes);
        Ok(match location {
            Location::Word(register) => read(register)?.into(),
            Location::Special(byte) => vec![read(Register::SPECIAL)?[byte as usize], 0, 0, 0],
            Location::Double(low) => [
                read(Register::single(low))?,
                read(Register::single(low + 1))?,
            ]
            .concat(),
        })
    }

    fn assign(&mut self, assignment: &[u8]) -> Result<bool> {
        let mut parts = assignment.splitn(2, |&byte| byte == b'=');
        let location = parts.next().and_then(|number| self.location(number));
        let bytes = parts
            .next()
            .and_then(|digits| hex::decode(digits).ok())
            .unwrap_or_default();
        let words: Vec<_> = bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect();
        let mut core = self.core();
        match (location, &words[..]) {
            (Some(Location::Word(register)), &[value]) => core.set_register(register, value)?,
            (Some(Location::Special(byte)), &[value]) => {
                let others = core.register(Register::SPECIAL)? & !(0xff << (8 * byte));
                core.set_register(Register::SPECIAL, others | (value & 0xff) << (8 * byte))?;
            }
            (Some(Location::Double(first)), &[low, high]) => {
                core.set_register(Register::single(first), low)?;
                core.set_register(Register::single(first + 1), high)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn write(&mut self, packet: &[u8], decode: fn(&[u8]) -> Option<Vec<u8>>) -> Result<bool> {
        let mut parts = packet.splitn(2, |&byte| byte == b':');
        match (
            parts.next().and_then(replies::extent),
            parts.next().and_then(decode),
        ) {
            (Some((_, 0)), _) => Ok(true),
            (Some((address, length)), Some(data)) if data.len() as u64 == length => {
                self.store(address, &data)
            }
            _ => Ok(false),
        }
    }

    /// Flash ignores plain writes, so one succeeds there only if the bytes are in it already.
    fn store(&mut self, address: u64, data: &[u8]) -> Result<bool> {
        if address >= RAM_START {
            return self.target.write(address, data).map(|()| true);
        }
        let mut found = vec![0; data.len()];
        self.target.read(address, &mut found)?;
        if found != data {
            self.target.write(address, data)?;
            self.target.read(address, &mut found)?;
        }
        Ok(found == data)
    }

    fn set_trap(&mut self, kind: u8, place: &[u8]) -> Result<bool> {
        let Some((address, length)) = trap_extent(place) else {
            return Ok(false);
        };
        let (access, name) = match kind {
            b'2' => (Access::Write, "watch"),
            b'3' => (Access::Read, "rwatch"),
            b'4' => (Access::Any, "awatch"),
            _ if self.patches.contains_key(&address) || self.core().set_breakpoint(address)? => {
                return Ok(true);
            }
            b'0' if u64::from(address) >= RAM_START => {
                let mut original = [0; 2];
                self.target.read(address.into(), &mut original)?;
                self.target.write(address.into(), &BKPT)?;
                self.patches.insert(address, original);
                return Ok(true);
            }
            _ => return Ok(false),
        };
        let is_set = self.core().set_watchpoint(address, length, access)?;
        if is_set {
            self.watchpoints.insert(address, name);
        }
        Ok(is_set)
    }

    fn clear_trap(&mut self, kind: u8, place: &[u8]) -> Result<bool> {
        let Some((address, _)) = trap_extent(place) else {
            return Ok(false);
        };
        if kind >= b'2' {
            self.watchpoints.remove(&address);
            self.core().clear_watchpoint(address)?;
        } else if let Some(original) = self.patches.remove(&address) {
            self.target.write(address.into(), &original)?;
        } else {
            self.core().clear_breakpoint(address)?;
        }
        Ok(true)
    }

    /// Moves past a `bkpt` of the firmware's own, at which the core would halt again at once.
    fn skip_bkpt(&mut self) -> Result<bool> {
        let pc = self.core().register(Register::PC)?;
        let mut instruction = [0; 2];
        let is_bkpt =
            self.target.read(pc.into(), &mut instruction).is_ok() && instruction[1] == BKPT[1];
        let hit_it = is_bkpt
            && !self.patches.contains_key(&pc)
            && self.core().halt_reason()? == HaltReason::Breakpoint;
        if hit_it {
            self.core().set_register(Register::PC, pc.wrapping_add(2))?;
        }
        Ok(hit_it)
    }

    fn stop_reply(&mut self) -> Result<Vec<u8>> {
        let interrupted = std::mem::take(&mut self.interrupted);
        Ok(match self.core().halt_reason()? {
            HaltReason::Request if interrupted => b"S02".into(),
            HaltReason::Watchpoint(address) => {
                let mut candidates = self.watchpoints.iter();
                match candidates.find(|(watched, _)| address.is_none_or(|hit| hit == **watched)) {
                    Some((address, kind)) => format!("T05{kind}:{address:x};").into(),
                    None => b"S05".into(),
                }
            }
            _ => b"S05".into(),
        })
    }
}

fn trap_extent(place: &[u8]) -> Option<(u32, u32)> {
    let (address, length) = replies::extent(place.split(|&byte| byte == b';').next()?)?;
    Some((address.try_into().ok()?, length.try_into().ok()?))
}

fn link_error(error: MemoryError) -> GdbError {
    GdbError::Target(error.to_string())
}

impl Stub for CoreStub<'_> {
    fn send(&mut self, packet: &[u8]) -> std::result::Result<(), GdbError> {
        if let Some(flash) = self.target.flash()
            && let Some(reply) = self.flashing.answer(packet, flash)?
        {
            self.cached_registers = None;
            self.replies.push_back(reply);
            return Ok(());
        }
        let reply = match packet {
            [b'm', arguments @ ..] => Some(replies::memory(self.target, arguments)?),
            _ => self
                .answer(packet)
                .transpose()
                .map(replies::or_error)
                .transpose()?,
        };
        self.replies.extend(reply);
        Ok(())
    }

    fn receive(&mut self, timeout: Duration) -> std::result::Result<Option<Vec<u8>>, GdbError> {
        let deadline = Instant::now() + timeout;
        while self.running {
            match self.core().state() {
                Ok(State::Halted) => {
                    self.running = false;
                    return self.stop_reply().map(Some).map_err(link_error);
                }
                Err(broken @ MemoryError::Link(_)) => return Err(link_error(broken)),
                // A chip that is asleep or resetting may not answer.
                _ if Instant::now() >= deadline => break,
                _ => std::thread::sleep(HALT_POLL),
            }
        }
        Ok(self.replies.pop_front())
    }

    fn interrupt(&mut self) -> std::result::Result<(), GdbError> {
        self.interrupted = self.running;
        self.core().halt().map_err(link_error)
    }
}

impl Drop for CoreStub<'_> {
    fn drop(&mut self) {
        // If the link is gone, there is nothing more to be done for the core.
        for (address, original) in std::mem::take(&mut self.patches) {
            let _ = self.target.write(address.into(), &original);
        }
        let _ = self.core().release();
    }
}
