//! Watches a target through its memory: the rings, resets, halts, and why nothing arrives.

use std::time::{Duration, Instant};

use emb_decoder::elf::Elf;
use emb_decoder::input::{Attachment, Input};
use emb_decoder::memory::{Memory, MemoryError};
use emb_trace_format::Classes;

use super::kernel::{Firmware, Kernel};
use super::pace::Pace;
use super::{Condition, HOST_TIME_PERIOD, Status};
use crate::cortex_m::{Core, State};
use crate::rtt::{Absence, Polled, Reader, Sight};
use crate::{LinkError, Target};

/// The wait for firmware that is about to set up RTT. Its first events are filling the ring.
const AWAIT_BLOCK: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(250);
/// After this long with no data, the core is asked whether it has halted, and so again.
const HALT_CHECK: Duration = Duration::from_millis(50);
/// After this long with no data, the cause is looked for, and so again. The kernel seals a burst
/// and restates sooner, so this does not compete with an active target.
const SILENCE: Duration = Duration::from_millis(400);
/// Snapshots of a quiet target take no more than one part in this of the link's time.
const SNAPSHOT_SHARE: u32 = 100;

type Result<T> = std::result::Result<T, MemoryError>;

/// Turns a target's memory into [`Input`]s. It has no thread and no probe of its own.
pub struct Watcher {
    kernel: Kernel,
    reader: Option<Reader>,
    /// The reader's block has been set up anew, and it has yet to follow.
    restarted: bool,
    inputs: Vec<Input>,
    condition: Condition,
    pace: Pace,
    started: Instant,
    /// The next attach is to a boot that has only just begun, so its backlog is the present.
    boot_is_new: bool,
    /// Bytes of history that are yet to be delivered; `Some(None)` until they are counted.
    backlog: Option<Option<usize>>,
    halted: bool,
    /// The classes wanted, and those found, which are put back at the end.
    classes: Option<(Classes, Option<Classes>)>,
    classes_are_set: bool,
    bytes: u64,
    /// The ring's fullest in this second and the last, and when this one began.
    fullest: ([f32; 2], Instant),
    last_data: Instant,
    next_halt_check: Instant,
    next_diagnosis: Instant,
    next_snapshot: Instant,
    next_host_time: Instant,
}

impl Watcher {
    /// Fails if `elf` sends no trace.
    pub fn new(elf: &Elf) -> std::result::Result<Self, LinkError> {
        let now = Instant::now();
        Ok(Self {
            kernel: Kernel::new(elf)?,
            reader: None,
            restarted: false,
            inputs: Vec::new(),
            condition: Condition::Connecting,
            pace: Pace::default(),
            started: now,
            boot_is_new: false,
            backlog: None,
            halted: false,
            classes: None,
            classes_are_set: false,
            bytes: 0,
            fullest: ([0.0; 2], now),
            last_data: now,
            next_halt_check: now,
            next_diagnosis: now,
            next_snapshot: now,
            next_host_time: now,
        })
    }

    /// Fails if the target holds another build than the ELF.
    pub(crate) fn check_firmware(
        &mut self,
        target: &mut dyn Target,
    ) -> std::result::Result<(), LinkError> {
        match self.kernel.identify(target)? {
            Firmware::Other(error) => Err(error),
            Firmware::Same | Firmware::Stale => Ok(()),
        }
    }

    /// The target has just been reset, so nothing in its ring is history.
    pub(crate) fn expect_new_boot(&mut self) {
        self.boot_is_new = true;
    }

    /// Has the target record only `classes`, from the next poll until [`Self::detach`].
    pub fn set_classes(&mut self, classes: Classes) {
        self.classes = Some((classes, self.classes.and_then(|(_, found)| found)));
        self.classes_are_set = false;
    }

    /// What has been seen since the last call.
    pub fn inputs(&mut self) -> impl Iterator<Item = Input> {
        self.inputs.drain(..)
    }

    /// Brings `status` up to date.
    pub fn describe(&self, status: &mut Status) {
        status.condition.clone_from(&self.condition);
        status.bytes = self.bytes;
        status.fullness = self
            .reader
            .as_ref()
            .map(|_| self.fullest.0[0].max(self.fullest.0[1]));
        status.sees_halts = true;
    }

    /// Does what is due at `now`, and returns when to call again.
    pub fn poll(&mut self, target: &mut dyn Target, now: Instant) -> Instant {
        let result = match self.reader.is_some() && !self.restarted {
            true => self.follow(target, now),
            false => self.attach(target, now),
        };
        result.unwrap_or_else(|error| {
            let is_glitch = matches!(error, MemoryError::Unreadable { .. });
            self.condition = Condition::Reconnecting(error.to_string());
            now + if is_glitch { AWAIT_BLOCK } else { RETRY }
        })
    }

    /// Notes a halt now. Call it before resuming the core, so that a short one is not missed.
    pub(crate) fn look_for_halt(&mut self, target: &mut dyn Target) {
        // A broken link shows at the next poll.
        let _ = self.check_core(target, Instant::now());
    }

    /// Takes the last bytes, and undoes what was written to the target.
    pub fn detach(&mut self, target: &mut dyn Target) {
        // Over a broken link nothing can be undone.
        if matches!(self.condition, Condition::Reconnecting(_)) || self.restarted {
            return;
        }
        let _ = self.drain(target, Instant::now());
        if let Some((_, Some(found))) = self.classes {
            let _ = self.kernel.set_classes(target, found);
        }
        if let Some(Ok(polled)) = self.reader.take().map(|reader| reader.detach(target)) {
            self.deliver(polled);
        }
    }

    fn attach(&mut self, target: &mut dyn Target, now: Instant) -> Result<Instant> {
        let was_cut_off = matches!(
            self.condition,
            Condition::Reconnecting(_) | Condition::OtherBuild(_)
        );
        if was_cut_off {
            // Anything may have happened meanwhile; the stream will tell whether the boot is new.
            self.reader = None;
        }
        match self.kernel.identify(target)? {
            Firmware::Same => {}
            Firmware::Stale => {
                self.boot_is_new = true;
                return self.wait(target, now, Condition::StaleBlock);
            }
            Firmware::Other(error) => {
                self.condition =
                    Condition::OtherBuild(format!("{}. {}", error.cause, error.advice));
                return Ok(now + 4 * RETRY);
            }
        }
        let attached = match &self.reader {
            Some(last) => last.follow_restart(target)?,
            None => Reader::attach(target, self.kernel.rtt_address)?,
        };
        let mut reader = match attached {
            Ok(reader) => reader,
            Err(Absence::NoBlock) => return self.wait(target, now, Condition::NoBlock),
            Err(Absence::NoChannel) => return self.wait(target, now, Condition::NoChannel),
        };
        if self.reader.is_some() {
            self.inputs.push(Input::Reset);
        } else {
            let marks_backlog = !self.boot_is_new;
            self.inputs.push(Input::Attached(Attachment {
                sees_halts: true,
                marks_backlog,
            }));
            self.backlog = marks_backlog.then_some(None);
            if marks_backlog {
                reader.calibrate(target)?;
                // Beside a halted core the counter may have run on, for as long as the halt has lasted.
                let halted = Core::new(target).state()? == State::Halted;
                self.inputs
                    .extend(self.kernel.restate(target, halted)?.map(Input::Snapshot));
            }
        }
        self.reader = Some(reader);
        self.condition = Condition::Connecting;
        (
            self.restarted,
            self.boot_is_new,
            self.halted,
            self.classes_are_set,
        ) = (false, false, false, false);
        self.saw_data(now);
        Ok(now)
    }

    /// There is no ring to read, because of `absence` or of something behind it.
    fn wait(
        &mut self,
        target: &mut dyn Target,
        now: Instant,
        absence: Condition,
    ) -> Result<Instant> {
        let mut core = Core::new(target);
        self.condition = match core.state()? {
            State::Halted => Condition::Halted,
            State::LockedUp => Condition::LockedUp,
            _ if absence == Condition::NoBlock && core.has_data_cache_on()? => Condition::DataCache,
            _ => absence,
        };
        Ok(now
            + if now - self.last_data < Duration::from_secs(2) {
                AWAIT_BLOCK
            } else {
                HALT_CHECK
            })
    }

    fn follow(&mut self, target: &mut dyn Target, now: Instant) -> Result<Instant> {
        let (sight, fullness) = self.read(target, now)?;
        match sight {
            Sight::Restarted => return Ok(now),
            Sight::Clear if !self.classes_are_set => self.apply_classes(target)?,
            _ => {}
        }
        if fullness == 0.0 && now >= self.next_halt_check {
            let state = self.check_core(target, now)?;
            if now >= self.next_diagnosis && !self.restarted {
                self.next_diagnosis = now + SILENCE;
                self.condition = self.diagnose(target, sight, state)?;
                if self.condition == Condition::Quiet && now >= self.next_snapshot {
                    self.snapshot(target, now)?;
                }
            }
        }
        Ok(self.pace.next_poll(now, fullness))
    }

    /// Polls the rings once, and returns how full the trace's was.
    fn read(&mut self, target: &mut dyn Target, now: Instant) -> Result<(Sight, f64)> {
        let Some(reader) = self.reader.as_mut().filter(|_| !self.restarted) else {
            return Ok((Sight::Hidden, 0.0));
        };
        let polled = reader.poll(target)?;
        let (sight, waiting) = (polled.sight, polled.waiting);
        let fullness = f64::from(waiting) / f64::from(reader.ring_bytes());
        if sight == Sight::Clear && self.backlog == Some(None) {
            self.backlog = Some(Some(waiting as usize));
        }
        let is_live = self.backlog.is_none();
        let has_data = !polled.trace.is_empty();
        self.deliver(polled);
        self.restarted = sight == Sight::Restarted;
        if waiting > 0 {
            self.note_running();
            self.saw_data(now);
            self.condition = Condition::Flowing;
        }
        if has_data && is_live && now >= self.next_host_time {
            self.next_host_time = now + HOST_TIME_PERIOD;
            self.inputs.push(Input::HostTime(now - self.started));
        }
        if now - self.fullest.1 >= Duration::from_secs(1) {
            self.fullest = ([0.0, self.fullest.0[0]], now);
        }
        if is_live {
            self.fullest.0[0] = self.fullest.0[0].max(fullness as f32);
        }
        Ok((sight, fullness))
    }

    fn saw_data(&mut self, now: Instant) {
        self.last_data = now;
        self.next_halt_check = now + HALT_CHECK;
        self.next_diagnosis = now + SILENCE;
    }

    fn deliver(&mut self, Polled { mut trace, log, .. }: Polled) {
        self.bytes += trace.len() as u64;
        if !log.is_empty() {
            self.inputs.push(Input::LogBytes(log));
        }
        if let Some(Some(left)) = &mut self.backlog {
            let history: Vec<u8> = trace.drain(..trace.len().min(*left)).collect();
            *left -= history.len();
            self.inputs
                .extend((!history.is_empty()).then_some(Input::Trace(history)));
            if *left == 0 {
                self.backlog = None;
                self.inputs.push(Input::EndOfBacklog);
            }
        }
        self.inputs
            .extend((!trace.is_empty()).then_some(Input::Trace(trace)));
    }

    /// Empties the ring of a halted core, and makes a start on that of a running one.
    fn drain(&mut self, target: &mut dyn Target, now: Instant) -> Result<()> {
        let chunks = self
            .reader
            .as_ref()
            .map_or(0, |reader| reader.ring_bytes() >> 14);
        for _ in 0..chunks + 3 {
            if self.read(target, now)?.1 == 0.0 {
                break;
            }
        }
        Ok(())
    }

    fn check_core(&mut self, target: &mut dyn Target, now: Instant) -> Result<State> {
        let state = Core::new(target).state()?;
        if state != State::Halted {
            self.note_running();
        } else if self.reader.is_some() {
            // Also when it was halted before: it may have run in between.
            self.drain(target, now)?;
            if !self.halted && !self.restarted {
                if !self.kernel.is_left_over(target)? {
                    self.inputs
                        .extend(self.kernel.restate(target, true)?.map(Input::Snapshot));
                }
                self.inputs.push(Input::Halted);
                self.halted = true;
            }
            self.condition = Condition::Halted;
        }
        self.next_halt_check = now + HALT_CHECK;
        Ok(state)
    }

    fn note_running(&mut self) {
        if std::mem::take(&mut self.halted) {
            self.inputs.push(Input::Resumed);
        }
    }

    fn apply_classes(&mut self, target: &mut dyn Target) -> Result<()> {
        if let Some((wanted, found)) = &mut self.classes {
            *found = Some(found.map_or_else(|| self.kernel.classes(target), Ok)?);
            self.kernel.set_classes(target, *wanted)?;
        }
        self.classes_are_set = true;
        Ok(())
    }

    fn diagnose(
        &mut self,
        target: &mut dyn Target,
        sight: Sight,
        state: State,
    ) -> Result<Condition> {
        Ok(match (state, sight) {
            (State::Halted, _) => Condition::Halted,
            (State::LockedUp, _) => Condition::LockedUp,
            (_, Sight::Contended) => Condition::Contended,
            (_, Sight::Hidden | Sight::Disturbed) => {
                // Other firmware keeps its block elsewhere, so this one would never come back.
                if let Firmware::Other(_) = self.kernel.identify(target)? {
                    self.reader = None;
                }
                Condition::Hidden
            }
            _ if self.kernel.is_left_over(target)? => Condition::StaleBlock,
            _ if self.bytes == 0 && Core::new(target).has_data_cache_on()? => Condition::DataCache,
            _ if !self.kernel.has_started(target)? => Condition::NotStarted,
            _ if self.kernel.classes(target)? == Classes::NONE => Condition::SwitchedOff,
            _ => Condition::Quiet,
        })
    }

    /// A quiet target restates nothing and tells no time, though a stuck handler's age is growing.
    fn snapshot(&mut self, target: &mut dyn Target, now: Instant) -> Result<()> {
        let Some(reader) = &mut self.reader else {
            return Ok(());
        };
        let start = Instant::now();
        let mut memory = WhileQuiet {
            target,
            reader,
            looked: start,
            was_interrupted: false,
        };
        match self.kernel.restate(&mut memory, false) {
            Err(_) if memory.was_interrupted => {}
            result => self.inputs.extend(result?.map(Input::Snapshot)),
        }
        self.next_snapshot = now + (start.elapsed() * SNAPSHOT_SHARE).min(Duration::from_secs(2));
        Ok(())
    }
}

/// Memory that fails as soon as the ring needs the link, so that a snapshot costs no events.
struct WhileQuiet<'a> {
    target: &'a mut dyn Target,
    reader: &'a Reader,
    looked: Instant,
    was_interrupted: bool,
}

impl Memory for WhileQuiet<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if self.looked.elapsed() > AWAIT_BLOCK / 2 {
            self.was_interrupted |= self.reader.has_news(self.target)?;
            self.looked = Instant::now();
        }
        if self.was_interrupted {
            return Err(MemoryError::Link("the target is active".into()));
        }
        self.target.read(address, bytes)
    }
}
