//! One look at a target: its snapshot, with what is needed to name things and unwind stacks.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail};
use emb_decoder::crash::read_record;
use emb_decoder::elf::{Backtrace, Elf, Registers};
use emb_decoder::snapshot::{Consistency, Pages, Problem, SavedContext, Snapshot, Thread, Wait};
use emb_decoder::symbols::{Function, Symbols, is_kernels};
use emb_decoder::units::Ns;
use emb_trace_format::crash::Record;
use emb_trace_format::{FaultKind, Lifecycle, ObjectId, SiteId, ThreadRole, WaitReason};

use crate::debuggee::{Debuggee, Origin};
use crate::identity;

const SYSTEM_CALL_ENTRY: &str = "emb_serve";

pub struct Inspection<'a> {
    pub elf: &'a Elf,
    pub memory: Pages<'a>,
    pub snapshot: Snapshot,
    /// The core's registers, if it is stopped.
    pub registers: Option<Registers>,
    /// What the reader must know to trust a listing.
    pub notes: Vec<String>,
    was_reset: bool,
    functions: HashMap<u64, Option<Function>>,
}

impl<'a> Inspection<'a> {
    /// Checks the build, then reads the kernel's state.
    pub fn new(elf: &'a Elf, debuggee: &'a mut dyn Debuggee) -> Result<Self> {
        let verified = identity::check(elf, debuggee)?;
        let mut inspection = Self::unverified(elf, debuggee)?;
        if !verified {
            let note = "a raw image of untraced firmware has no build id, so the ELF was not checked against it";
            inspection.notes.push(note.into());
        }
        Ok(inspection)
    }

    /// Leaves out the part of the check that may read all of flash.
    pub fn unverified(elf: &'a Elf, debuggee: &'a mut dyn Debuggee) -> Result<Self> {
        let (registers, caveat, origin) =
            (debuggee.registers()?, debuggee.caveat(), debuggee.origin());
        let read = if registers.is_some() {
            Snapshot::read_stopped
        } else {
            Snapshot::read
        };
        let mut snapshot =
            read(debuggee, elf.layout()).map_err(|error| match (&caveat, origin) {
                (Some(caveat), _) => anyhow!("{caveat}\n{error}"),
                (None, Origin::Unknown) => {
                    anyhow!("{error}\nFor a raw RAM image, also check the ELF and --ram-address.")
                }
                (None, _) => error.into(),
            })?;
        if let Some(recorder) = snapshot.recorder
            && let Err(other) = elf.check_build(recorder.build_id)
        {
            if origin == Origin::Unknown {
                return Err(other.into());
            }
            bail!(
                "RAM still holds the kernel state of build {:08x}; let the firmware run until it starts the scheduler",
                recorder.build_id
            );
        }
        // A copy made of a running target stands still, which proves nothing.
        if origin != Origin::Live && registers.is_none() {
            snapshot.consistency = Consistency::Unproven;
        }
        let mut inspection = Self {
            elf,
            was_reset: debuggee.has_been_reset(),
            memory: Pages::new(debuggee),
            snapshot,
            registers,
            notes: caveat.into_iter().collect(),
            functions: HashMap::new(),
        };
        inspection.disown_borrowed_registers();
        inspection.add_unstarted_queues();
        inspection.note_doubts();
        Ok(inspection)
    }

    /// A debugger that knows the kernel's threads gives the registers of the one that its user selected.
    fn disown_borrowed_registers(&mut self) {
        let Some(given) = self.registers else { return };
        let on_its_stack = |thread: &&Thread| {
            given
                .sp()
                .is_some_and(|sp| thread.stack.contains(&sp.into()))
        };
        let mut others = self
            .snapshot
            .threads
            .iter()
            .filter(|thread| thread.id != self.snapshot.current);
        let saved = others
            .find(on_its_stack)
            .and_then(|thread| thread.saved_context(&mut self.memory, self.elf.layout()));
        if saved.is_some_and(|saved| {
            (saved.registers.sp(), saved.registers.pc()) == (given.sp(), given.pc())
        }) {
            self.registers = Some(Registers::default());
        }
    }

    /// The kernel lists a queue once it is started. One that never was can hold work all the same.
    fn add_unstarted_queues(&mut self) {
        let layout = self.elf.layout();
        for id in self
            .elf
            .declared_queues()
            .filter(|&id| self.snapshot.thread(id).is_none())
            .collect::<Vec<_>>()
        {
            let queue = self.snapshot.read_queue(&mut self.memory, layout, id);
            self.snapshot
                .queues
                .extend(queue.filter(|queue| !queue.pending.is_empty()));
        }
    }

    fn note_doubts(&mut self) {
        match self.snapshot.consistency {
            Consistency::Consistent => {}
            Consistency::Updating => self.notes.push(
                "a kernel update is in progress, so this may be half of it; step out of the kernel and list again".into(),
            ),
            Consistency::Unproven => self.notes.push(
                "the target ran while it was read, so this may mix several moments; --halt gives one".into(),
            ),
        }
        if self.snapshot.clock_runs_in_halts {
            let note = "the clock runs on while the core is halted, so ages and worst figures include any earlier halt; have the chip freeze its timer in debug";
            self.notes.push(note.into());
        }
        if self.has_crashed() {
            self.notes.push(
                "the firmware has crashed, and this is what it left; `crash` tells why".into(),
            );
        }
        if self.is_left_over() {
            let note = "the core has been reset and has not started the kernel again: this is what the last boot left in RAM";
            self.notes.push(note.into());
        }
        let problems: Vec<_> = self
            .snapshot
            .problems
            .iter()
            .map(|p| self.problem(p))
            .collect();
        self.notes.extend(problems);
    }

    /// A record is of this boot if the boot numbers agree, and only a traced kernel has one.
    fn has_crashed(&mut self) -> bool {
        let Some(recorder) = self.snapshot.recorder else {
            return false;
        };
        let bytes = read_record(&mut self.memory, self.elf).unwrap_or_default();
        Record::parse(&bytes).is_ok_and(|record| {
            let summary = record.summary();
            (summary.build_id, summary.boot) == (recorder.build_id, recorder.boot.into())
                && summary.kind() != Some(FaultKind::Report)
        })
    }

    fn problem(&self, problem: &Problem) -> String {
        let owner = problem
            .owner
            .map_or("the kernel".into(), |id| self.name(id));
        if problem.is_torn {
            let list = problem.list;
            return format!(
                "{owner}'s list of {list} changed while it was read, so some may be missing"
            );
        }
        let place = problem.after.map(|id| format!(" after {}", self.name(id)));
        let (list, place, fault) = (problem.list, place.unwrap_or_default(), problem.fault);
        format!("{owner}'s list of {list} is broken{place}: {fault}")
    }

    /// Whether RAM shows a running kernel while the core is in start-up code.
    pub fn is_left_over(&self) -> bool {
        let Some(registers) = self.registers.filter(|_| self.exception() == Some(0)) else {
            return self.was_reset;
        };
        let main_stack_top = self.elf.symbol_address("_stack_start");
        let main_stack_bottom = self.elf.symbol_address("_stack_end");
        let (Some(sp), Some(top), Some(bottom)) =
            (registers.sp(), main_stack_top, main_stack_bottom)
        else {
            return false;
        };
        let sp = u64::from(sp);
        let on_own_stack = |thread: &Thread| (thread.stack.start..=thread.stack.end).contains(&sp);
        (bottom..=top).contains(&sp) && !self.snapshot.threads.iter().any(on_own_stack)
    }

    /// The number of the active exception, or zero in a thread, if the core is stopped.
    pub fn exception(&self) -> Option<u32> {
        self.registers?.exception()
    }

    pub fn name(&self, id: ObjectId) -> String {
        match id.0 {
            exception @ ..ObjectId::FIRST_OBJECT => self.elf.label(exception),
            _ => (self.elf.object(id.0)).unwrap_or_else(|| format!("{:#x}", self.address(id))),
        }
    }

    /// Where the source has it, which is what a debugger prints for `&NAME`.
    pub fn address(&self, id: ObjectId) -> u64 {
        self.elf.declared_address(self.elf.layout().address(id))
    }

    /// A call site's line, or else its number.
    pub fn site(&self, id: SiteId) -> String {
        (self.elf.site(id.0)).map_or_else(|| format!("site#{:#x}", id.0), |site| site.to_string())
    }

    /// Who set a bit, and in which partition if there are any and that is known.
    pub fn setter(&mut self, context: ObjectId) -> (String, Option<String>) {
        if is_kernels(context.0) {
            return ("kernel".into(), None);
        }
        let (snapshot, layout) = (&self.snapshot, self.elf.layout());
        let partition = match snapshot.thread(context) {
            _ if snapshot.partitions.is_empty() => None,
            Some(thread) => Some(thread.partition),
            None if context.0 < ObjectId::FIRST_OBJECT => Some(None),
            None => (snapshot.read_item(&mut self.memory, layout, context)).map(|it| it.partition),
        };
        (
            self.name(context),
            partition.map(|it| self.partition_name(it)),
        )
    }

    pub fn partition_name(&self, partition: Option<ObjectId>) -> String {
        partition.map_or("kernel".into(), |id| self.name(id))
    }

    pub fn function(&mut self, address: u64) -> Option<Function> {
        let look_up = || self.elf.function(address).filter(|_| address != 0);
        self.functions
            .entry(address)
            .or_insert_with(look_up)
            .clone()
    }

    pub fn nanos(&self, ticks: Option<u64>) -> Option<u64> {
        ticks.map(|ticks| self.snapshot.nanos(ticks))
    }

    pub fn bit_name(&self, thread: ObjectId, bit: u32) -> Option<String> {
        self.elf.bit(thread.0, u8::try_from(bit).ok()?)
    }

    /// A mask as its bits' names, such as `FRAME_READY|bit 3`.
    pub fn bit_names(&self, thread: ObjectId, mask: u32) -> String {
        let name = |bit| {
            self.bit_name(thread, bit)
                .unwrap_or_else(|| format!("bit {bit}"))
        };
        let names: Vec<_> = (0..u32::BITS)
            .filter(|bit| mask >> bit & 1 != 0)
            .map(name)
            .collect();
        names.join("|")
    }

    /// One word for what a thread is doing.
    pub fn state(&self, thread: &Thread) -> &'static str {
        let is_current = thread.id == self.snapshot.current;
        match thread.lifecycle {
            Lifecycle::Unstarted | Lifecycle::Terminated => thread.lifecycle.name(),
            _ if thread.suspended => "suspended",
            _ if thread.wait.is_some() => "blocked",
            _ if thread.account.is_some_and(|it| it.is_held()) => "out of budget",
            _ if is_current && thread.id == self.snapshot.next => "running",
            _ => "ready",
        }
    }

    /// What a thread is blocked on, as a phrase that follows "waits".
    pub fn describe_wait(&self, thread: ObjectId, wait: &Wait) -> String {
        let object = wait
            .object
            .map_or("an unreadable object".into(), |id| self.name(id));
        let found = (self.snapshot.objects.iter()).find(|found| Some(found.id) == wait.object);
        let kind = found.map_or(String::new(), |found| {
            found.level.of.name().replace('_', " ") + " "
        });
        let mut text = match (wait.reason, wait.bits) {
            (_, Some((mask, mode))) if mode.needs_all() && mask.count_ones() > 1 => {
                format!("for all of {}", self.bit_names(thread, mask))
            }
            (_, Some((mask, _))) => format!("for {}", self.bit_names(thread, mask)),
            (WaitReason::Work, _) => return "for work".into(),
            (WaitReason::Sleep, _) if let Some(left @ 0..) = wait.timeout_in => {
                return format!("for {} to pass", Ns(left as u64));
            }
            (WaitReason::Sleep, _) => "for time to pass".into(),
            (WaitReason::Room, _) => format!("for room in {kind}{object}"),
            (WaitReason::Lock, _) => format!("to lock {object}"),
            (WaitReason::Join, _) => format!("for {object} to end"),
            (WaitReason::Flush, _) => format!("to flush {object}"),
            (WaitReason::Cancel, _) => format!("for a cancelled handler on {object} to return"),
            _ => format!("on {kind}{object}"),
        };
        if let Some(holder) = wait.holder {
            text += &format!(", held by {}", self.name(holder));
        }
        match wait.timeout_in.map(u64::try_from) {
            Some(Ok(left)) => format!("{text}, for {} more", Ns(left)),
            Some(Err(_)) => format!("{text}, with its timeout due"),
            None => format!("{text}, with no timeout"),
        }
    }

    /// The registers with which a thread runs or will resume, or why they are unknown.
    pub fn context(&mut self, thread: &Thread) -> Result<SavedContext, &'static str> {
        let layout = self.elf.layout();
        let live = |registers| SavedContext {
            registers,
            floating_point: None,
        };
        if thread.lifecycle != Lifecycle::Started {
            return Err("it has ended");
        }
        if thread.id == self.snapshot.current {
            let registers = (self.registers.filter(|registers| registers.pc().is_some()))
                .ok_or("it is running, and the core's registers are not known")?;
            if self.exception().unwrap_or(0) == 0 {
                return Ok(live(registers));
            }
            let psp = registers
                .psp
                .ok_or("it is interrupted, and this debugger does not show PSP")?;
            // In a switch, the kernel names the next thread before the core takes up its stack.
            let beneath =
                |other: &Thread| other.id != thread.id && other.stack.contains(&psp.into());
            if thread.role == ThreadRole::Idle && thread.stack.is_empty()
                || !self.snapshot.threads.iter().any(beneath)
            {
                let mut beneath = self
                    .elf
                    .backtrace(&mut self.memory, registers)
                    .interrupted
                    .into_iter();
                let interrupted = beneath.find(|registers| registers.exception() == Some(0));
                return interrupted
                    .map(live)
                    .ok_or("the handler that interrupted it cannot be unwound");
            }
        }
        (thread.saved_context(&mut self.memory, layout))
            .ok_or("its saved registers are not readable")
    }

    pub fn backtrace(&mut self, thread: &Thread) -> Backtrace {
        match self.context(thread) {
            Ok(context) => {
                let calls = self.elf.backtrace(&mut self.memory, context.registers);
                self.with_caller(thread, calls)
            }
            Err(cause) => Backtrace::default().cut_by(cause),
        }
    }

    /// The kernel serves a system call on a stack of its own, so the caller's frames are elsewhere.
    fn with_caller(&mut self, thread: &Thread, mut calls: Backtrace) -> Backtrace {
        let outermost = calls.frames.last().and_then(|it| it.function.as_deref());
        if outermost == Some(SYSTEM_CALL_ENTRY)
            && let Some(caller) = thread.caller_context(&mut self.memory, self.elf.layout())
        {
            let mut rest = self.elf.backtrace(&mut self.memory, caller.registers);
            calls.frames.append(&mut rest.frames);
            calls.cut = rest.cut;
        }
        calls
    }
}
