//! Picks out the names that a trace uses, so that a capture holds those and no more of the firmware.

use emb_trace_format::{Event, ObjectId, State, Value};
use rustc_hash::FxHashSet;

use crate::input::Restatement;
use crate::stream::Stretch;
use crate::symbols::{SymbolTable, Symbols};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Need {
    Name,
    Handler,
    Bits,
    Site,
    Label,
    Function,
    Instruction,
    Variable,
}

#[derive(Default)]
pub(super) struct Names {
    asked: FxHashSet<(Need, u32)>,
    new: Vec<(Need, u32)>,
}

impl Names {
    pub fn of_stretch(&mut self, stretch: &Stretch<'_>) {
        self.need(Need::Name, stretch.sync.thread.0);
        self.need(Need::Name, stretch.sync.exception);
        let verified = stretch.seal.is_some();
        for record in stretch.iter() {
            self.need(Need::Name, record.exception.unwrap_or(0));
            if let Some(event) = record.event() {
                event.visit(|field, value| self.of_field(field, value, verified));
                match event {
                    Event::Fault { address, .. } => self.need(Need::Function, address),
                    Event::PartitionFault { pc, address, .. } => self.of_fault(pc, address),
                    Event::Denial { handle, .. } => self.need(Need::Variable, handle),
                    _ => {}
                }
            } else if let Some(state) = record.state() {
                self.of_state(&state);
            }
        }
    }

    pub fn of_snapshot(&mut self, snapshot: &Restatement) {
        self.need(Need::Name, snapshot.thread.0);
        self.need(Need::Name, snapshot.exception);
        for state in &snapshot.records {
            self.of_state(state);
        }
    }

    fn of_state(&mut self, state: &State) {
        state.visit(|field, value| self.of_field(field, value, false));
        if let State::Partition { pc, address, .. } = *state {
            self.of_fault(pc, address);
        }
        if let State::UntracedInterrupts { first, mask } = *state {
            for bit in crate::model::bit_numbers(mask) {
                self.need(Need::Name, first.saturating_add(bit));
            }
        }
    }

    fn of_fault(&mut self, pc: u32, address: u32) {
        self.need(Need::Instruction, pc);
        self.need(Need::Variable, address);
    }

    fn of_field(&mut self, field: &str, value: Value, verified: bool) {
        match value {
            Value::Object(id) => {
                self.need(Need::Name, id.0);
                match field {
                    "item" | "timer" | "running" | "longest_item" => self.need(Need::Handler, id.0),
                    "thread" | "target" | "next" => self.need(Need::Bits, id.0),
                    _ => {}
                }
            }
            Value::Site(id) => self.need(Need::Site, id.0),
            // A damaged id would copy whatever it points to out of the image.
            Value::Label(id) if verified => self.need(Need::Label, id.0),
            _ => {}
        }
    }

    fn need(&mut self, need: Need, id: u32) {
        if id != 0 && self.asked.insert((need, id)) {
            self.new.push((need, id));
        }
    }

    /// The names that have been needed since the last call, if `symbols` know any.
    pub fn take_new(&mut self, symbols: &dyn Symbols, build_id: u32) -> Option<SymbolTable> {
        let mut table = SymbolTable::default();
        for (need, id) in self.new.drain(..) {
            match need {
                Need::Name if id < ObjectId::FIRST_OBJECT => {
                    (table.interrupts).extend(symbols.interrupt(id).map(|name| (id, name)));
                }
                Need::Name => (table.objects).extend(symbols.object(id).map(|name| (id, name))),
                Need::Handler => (table.handlers).extend(symbols.handler(id).map(|f| (id, f))),
                Need::Site => (table.sites).extend(symbols.site(id).map(|line| (id, line))),
                Need::Label => {
                    (table.labels).extend(symbols.label_text(id).map(|text| (id, text)));
                    (table.label_sites).extend(symbols.label_site(id).map(|line| (id, line)));
                }
                Need::Function => {
                    let address = u64::from(id);
                    (table.functions).extend(symbols.function(address).map(|f| (address, f)));
                }
                Need::Instruction => {
                    (table.instructions).extend(symbols.instruction(id).map(|f| (id, f)));
                }
                Need::Variable => {
                    (table.variables).extend(symbols.variable(id).map(|name| (id, name)));
                }
                Need::Bits => {
                    for bit in 0..u32::BITS as u8 {
                        if let Some(name) = symbols.bit(id, bit) {
                            table.bits.entry(id).or_default().insert(bit, name);
                        }
                    }
                }
            }
        }
        (table != SymbolTable::default()).then_some(SymbolTable {
            build_id: Some(build_id),
            ..table
        })
    }
}
