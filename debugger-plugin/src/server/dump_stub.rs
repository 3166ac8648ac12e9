//! A dump as a core that never runs, so that GDB can show its threads and variables.

use std::collections::VecDeque;
use std::time::Duration;

use emb_link::gdb::{GdbError, Stub};

use super::replies::{self, ERROR};
use crate::debuggee::Debuggee;
use crate::dump::Dump;

const STOPPED: &[u8] = b"S02";

pub struct DumpStub {
    dump: Dump,
    replies: VecDeque<Vec<u8>>,
}

impl DumpStub {
    pub fn new(dump: Dump) -> Self {
        Self {
            dump,
            replies: VecDeque::new(),
        }
    }

    fn registers(&mut self) -> Vec<u8> {
        let registers = self.dump.registers().ok().flatten().unwrap_or_default();
        // GDB cannot connect to a core with no pc, which is all that a raw image has.
        let values = registers
            .core
            .into_iter()
            .chain([registers.xpsr, Some(0), registers.psp]);
        values
            .flat_map(|value| hex::encode(value.unwrap_or(0).to_le_bytes()).into_bytes())
            .collect()
    }
}

impl Stub for DumpStub {
    fn send(&mut self, packet: &[u8]) -> Result<(), GdbError> {
        let stack_pointers = ["msp", "psp"].map(|name| (name.into(), 32, "data_ptr"));
        let features = [replies::core_feature(), ("m-system", stack_pointers.into())];
        let reply = match packet {
            _ if let Some(reply) = replies::introduction(packet, &features) => reply,
            b"?" => STOPPED.into(),
            b"g" => self.registers(),
            [b'm', arguments @ ..] => replies::memory(&mut self.dump, arguments)?,
            [b'c' | b's', ..] => {
                self.replies
                    .extend(replies::console("A dump cannot run.\n"));
                STOPPED.into()
            }
            [b'G' | b'P' | b'M' | b'X', ..] => ERROR.into(),
            [b'D' | b'Z' | b'z', ..] => b"OK".into(),
            [b'k' | b'R', ..] => return Ok(()),
            _ => Vec::new(),
        };
        self.replies.push_back(reply);
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Vec<u8>>, GdbError> {
        Ok(self.replies.pop_front())
    }

    fn interrupt(&mut self) -> Result<(), GdbError> {
        Ok(())
    }
}
