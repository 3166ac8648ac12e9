//! The probe, lent to other threads one access at a time.

use std::sync::mpsc::{self, Sender};

use emb_decoder::memory::{Memory, MemoryError};

use super::Request;
use crate::Target;

pub(super) struct Access {
    pub address: u64,
    pub is_write: bool,
    pub bytes: Vec<u8>,
    pub reply: Sender<Result<Vec<u8>, MemoryError>>,
}

/// The memory of a [`Live`](super::Live) target. Its accesses take turns with the trace's polling,
/// and halts made through it reach the trace.
#[derive(Clone)]
pub struct Remote {
    requests: Sender<Request>,
}

impl Remote {
    pub(super) fn new(requests: Sender<Request>) -> Self {
        Self { requests }
    }

    fn access(&self, address: u64, is_write: bool, bytes: &[u8]) -> Result<Vec<u8>, MemoryError> {
        let (reply, answer) = mpsc::channel();
        let access = Access {
            address,
            is_write,
            bytes: bytes.to_vec(),
            reply,
        };
        // A request that cannot be sent is dropped with its reply channel.
        drop(self.requests.send(Request::Access(access)));
        answer
            .recv()
            .unwrap_or_else(|_| Err(MemoryError::Link("the link has ended".into())))
    }
}

impl Memory for Remote {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        bytes.copy_from_slice(&self.access(address, false, bytes)?);
        Ok(())
    }
}

impl Target for Remote {
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        self.access(address, true, bytes).map(drop)
    }
}
