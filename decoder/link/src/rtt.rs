//! Reads the RTT rings of a running target.
//!
//! Nothing read from the target is taken on trust:
//!
//! - Every poll reads the control block's magic and geometry along with the offsets, and writes
//!   only if they are as they were. Zeros from a sleeping chip fail that test.
//! - The reader leaves a mark in the trace channel's flags, which the firmware ignores and clears
//!   as it starts. So a reset shows in the same read, whatever the offsets happen to be.
//! - Bytes are handed on only once the next poll shows that the target took the new read offset.
//!   A lost write or a pulled cable therefore neither repeats nor drops any.
//!
//! A round trip to a probe costs as much as hundreds of bytes, so a poll makes as few as it can.

mod block;
mod ring;

use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use emb_decoder::memory::{Memory, MemoryError};

pub use block::Absence;
use block::{Block, Image};
use ring::{PAGE, Ring};

use crate::Target;

/// Bits of a channel's flags that RTT leaves unused. SEGGER's tools insist on a zero top byte.
const MARK_BITS: u32 = 0x00FF_FF00;

/// What one poll found.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Polled {
    /// Bytes of the trace channel, which continue those of the last poll.
    pub trace: Vec<u8>,
    /// Bytes of the defmt channel.
    pub log: Vec<u8>,
    /// How many bytes were waiting in the trace ring. They come with the next poll.
    pub waiting: u32,
    /// Whether the control block was as expected.
    pub sight: Sight,
}

/// How the control block looked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sight {
    /// As expected.
    #[default]
    Clear,
    /// Not there: the chip is asleep or starting, or the block was overwritten.
    Hidden,
    /// Its read offset was wrong, and is being put right.
    Disturbed,
    /// Another reader is emptying the ring, and is left to it.
    Contended,
    /// The firmware has set it up anew. Call [`Reader::follow_restart`].
    Restarted,
}

/// Where the trace channel's ring is, and how far it has been written and read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceRing {
    /// Its address.
    pub buffer: u32,
    /// Its size in bytes.
    pub size: u32,
    /// The offset at which the next byte will go, which is below the size.
    pub write: u32,
    /// The offset of the first unread byte, unchecked.
    pub read: u32,
}

impl TraceRing {
    /// Looks in the control block at `address`, and writes nothing.
    pub fn find(
        memory: &mut dyn Memory,
        address: u64,
    ) -> Result<Result<Self, Absence>, MemoryError> {
        let block = match Block::find(memory, address)? {
            Ok(block) => block,
            Err(absence) => return Ok(Err(absence)),
        };
        let now = block.offsets(&Image::read(memory, block.extent())?, &block.trace);
        let block::Channel { buffer, size, .. } = block.trace;
        Ok(now
            .map(|now| Self {
                buffer,
                size,
                write: now.write,
                read: now.read,
            })
            .ok_or(Absence::NoBlock))
    }
}

/// A reader of the trace channel, and of the defmt channel if there is one.
pub struct Reader {
    block: Block,
    trace: Ring,
    log: Option<Ring>,
    mark: u32,
    /// It is quicker to read this many unwanted bytes than to make another transfer.
    spare_bytes: u32,
    last_waiting: u32,
}

impl Reader {
    /// Joins the control block at `address`, where the last reader left off.
    pub fn attach(
        target: &mut dyn Target,
        address: u64,
    ) -> Result<Result<Self, Absence>, MemoryError> {
        let block = match Block::find(target, address)? {
            Ok(block) => block,
            Err(absence) => return Ok(Err(absence)),
        };
        let mark = (RandomState::new().hash_one(address) as u32 | 0x100) & MARK_BITS;
        target.store(
            block.trace.flags_address(),
            block.trace.flags & !MARK_BITS | mark,
        )?;
        let image = Image::read(target, block.extent())?;
        let Some(now) = block
            .offsets(&image, &block.trace)
            .filter(|now| now.flags & MARK_BITS == mark)
        else {
            return Ok(Err(Absence::NoBlock));
        };
        let log = block
            .log
            .and_then(|log| Some(Ring::new(log, block.offsets(&image, &log)?)));
        let trace = Ring::new(block.trace, now);
        Ok(Ok(Self {
            block,
            trace,
            log,
            mark,
            spare_bytes: PAGE as u32,
            last_waiting: 0,
        }))
    }

    /// Joins the block of the next boot from its first byte, even if a read offset meant for the
    /// last boot has landed in it.
    pub fn follow_restart(
        &self,
        target: &mut dyn Target,
    ) -> Result<Result<Self, Absence>, MemoryError> {
        Ok(Self::attach(target, self.block.address)?.map(|mut next| {
            next.spare_bytes = self.spare_bytes;
            next.trace.forget_offset_of(&self.trace);
            if let (Some(new), Some(old)) = (&mut next.log, &self.log) {
                new.forget_offset_of(old);
            }
            next
        }))
    }

    /// The size of the trace ring.
    pub fn ring_bytes(&self) -> u32 {
        self.block.trace.size
    }

    /// Times the link, to learn how many bytes a round trip is worth.
    pub fn calibrate(&mut self, memory: &mut dyn Memory) -> Result<(), MemoryError> {
        const LENGTH: usize = 512;
        let page = self.block.address / PAGE * PAGE;
        let mut time = |length| {
            let mut quickest = f64::MAX;
            for _ in 0..2 {
                let start = Instant::now();
                memory.read(page, &mut [0; LENGTH][..length])?;
                quickest = quickest.min(start.elapsed().as_secs_f64());
            }
            Ok(quickest)
        };
        let (transfer, long) = (time(4)?, time(LENGTH)?);
        let byte = (long - transfer).max(1e-9) / LENGTH as f64;
        self.spare_bytes = (transfer / byte).min(PAGE as f64) as u32;
        Ok(())
    }

    /// Whether a poll would find anything but an empty ring.
    pub(crate) fn has_news(&self, memory: &mut dyn Memory) -> Result<bool, MemoryError> {
        let image = Image::read(memory, self.block.extent())?;
        Ok(self
            .block
            .offsets(&image, &self.block.trace)
            .is_none_or(|now| self.trace.waiting(now) > 0))
    }

    /// Takes what has arrived. After an error it can be called again, also over a new connection.
    pub fn poll(&mut self, target: &mut dyn Target) -> Result<Polled, MemoryError> {
        let mut extent = self.block.extent();
        extent.end = self
            .trace
            .worth_reading_ahead(&extent, self.last_waiting, self.spare_bytes);
        let image = Image::read(target, extent)?;
        let (sight, waiting) = match self.block.offsets(&image, &self.block.trace) {
            Some(now) if now.flags & MARK_BITS == self.mark => {
                let sight = self.trace.settle(target, now)?;
                let waiting = match sight {
                    Sight::Clear => self.trace.fetch(target, now, &image, self.spare_bytes)?,
                    _ => 0,
                };
                self.poll_log(target, &image)?;
                (sight, waiting)
            }
            _ if self.block.is_set_up_anew(&image, MARK_BITS, self.mark) => {
                self.trace.confirm();
                self.log.iter_mut().for_each(Ring::confirm);
                (Sight::Restarted, 0)
            }
            _ => (Sight::Hidden, 0),
        };
        self.last_waiting = waiting;
        let log = self.log.as_mut().map(Ring::take).unwrap_or_default();
        Ok(Polled {
            trace: self.trace.take(),
            log,
            waiting,
            sight,
        })
    }

    /// Never put off: a message that came after later events would be listed out of time order.
    fn poll_log(&mut self, target: &mut dyn Target, image: &Image) -> Result<(), MemoryError> {
        let Some(log) = &mut self.log else {
            return Ok(());
        };
        let Some(now) = self.block.offsets(image, &log.channel) else {
            return Ok(());
        };
        if log.settle(target, now)? == Sight::Clear {
            log.fetch(target, now, image, self.spare_bytes)?;
        }
        Ok(())
    }

    /// Removes the mark, and returns the bytes that the last poll took from the target.
    pub fn detach(mut self, target: &mut dyn Target) -> Result<Polled, MemoryError> {
        let image = Image::read(target, self.block.extent())?;
        let ours = |now: &block::Offsets| now.flags & MARK_BITS == self.mark;
        if let Some(now) = self.block.offsets(&image, &self.block.trace).filter(ours) {
            self.trace.settle(target, now)?;
            if let Some(log) = &mut self.log
                && let Some(now) = self.block.offsets(&image, &log.channel)
            {
                log.settle(target, now)?;
            }
            target.store(self.block.trace.flags_address(), now.flags & !MARK_BITS)?;
        }
        let log = self.log.as_mut().map(Ring::take).unwrap_or_default();
        Ok(Polled {
            trace: self.trace.take(),
            log,
            ..Polled::default()
        })
    }
}
