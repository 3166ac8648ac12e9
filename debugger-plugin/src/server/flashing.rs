//! The packets with which a debugger's `load` programs flash.

use emb_link::Flash;
use emb_link::gdb::{GdbError, parse_hex, unescape};

use super::replies::{ERROR, PACKET_SIZE, transfer};

const ADDRESSES: u64 = 1 << 32;

/// What a debugger has sent, to be programmed when it is done.
#[derive(Default)]
pub struct Flashing {
    pieces: Vec<(u64, Vec<u8>)>,
    bytes: u64,
}

impl Flashing {
    /// The reply to `packet`, if it concerns flash. A failure ends the session, which reports why.
    pub fn answer(
        &mut self,
        packet: &[u8],
        flash: &mut dyn Flash,
    ) -> Result<Option<Vec<u8>>, GdbError> {
        let mut fields = packet.splitn(3, |&byte| byte == b':');
        Ok(Some(match fields.next().unwrap_or_default() {
            b"qSupported" => {
                format!("PacketSize={PACKET_SIZE:x};qXfer:features:read+;qXfer:memory-map:read+")
                    .into()
            }
            b"qXfer" if let Some(range) = packet.strip_prefix(b"qXfer:memory-map:read::") => {
                transfer(&memory_map(flash), &String::from_utf8_lossy(range))
            }
            // Programming erases the sectors that it needs, and keeps the rest of each.
            b"vFlashErase" => b"OK".into(),
            b"vFlashWrite" => {
                let room: u64 = flash.regions().iter().map(|it| it.end - it.start).sum();
                match (
                    fields.next().and_then(parse_hex),
                    fields.next().map(unescape),
                ) {
                    (Some(address @ ..ADDRESSES), Some(data))
                        if !data.is_empty() && self.bytes + data.len() as u64 <= room =>
                    {
                        self.bytes += data.len() as u64;
                        self.pieces.push((address, data));
                        b"OK".into()
                    }
                    _ => {
                        *self = Self::default();
                        ERROR.into()
                    }
                }
            }
            b"vFlashDone" => {
                let pieces = std::mem::take(self).pieces;
                if !pieces.is_empty() {
                    (flash.program(&pieces))
                        .map_err(|error| GdbError::Target(error.to_string()))?;
                }
                b"OK".into()
            }
            _ => return Ok(None),
        }))
    }
}

/// GDB refuses addresses that a map leaves out, so all that is not flash is called RAM.
fn memory_map(flash: &dyn Flash) -> String {
    let mut regions = flash.regions();
    regions.sort_by_key(|region| region.start);
    let (mut map, mut reached) = (String::from("<?xml version=\"1.0\"?><memory-map>"), 0);
    let mut add = |kind: &str, start: u64, end: u64, property: &str| {
        if start < end {
            let length = end - start;
            map += &format!(
                r#"<memory type="{kind}" start="{start:#x}" length="{length:#x}">{property}</memory>"#
            );
        }
    };
    for region in regions {
        add("ram", reached, region.start, "");
        let block = r#"<property name="blocksize">1</property>"#;
        add("flash", region.start.max(reached), region.end, block);
        reached = reached.max(region.end);
    }
    add("ram", reached, ADDRESSES, "");
    map + "</memory-map>"
}
