//! Replies that have the same form whoever gives them.

use emb_decoder::memory::{Memory, MemoryError};
use emb_link::gdb::{GdbError, escape, parse_hex};

pub const ERROR: &[u8] = b"E01";
/// The longest packet that our own stubs take, and twice the most memory that they read at once.
pub const PACKET_SIZE: u64 = 0x4000;
/// Small enough for a debugger that was told no packet size.
const CONSOLE_BYTES: usize = 180;

/// The packets that print `text` in the debugger, a line each where possible: IDEs show them apart.
pub fn console(text: &str) -> impl Iterator<Item = Vec<u8>> {
    (text.split_inclusive('\n'))
        .flat_map(|line| line.as_bytes().chunks(CONSOLE_BYTES))
        .map(|piece| format!("O{}", hex::encode(piece)).into())
}

/// Parses `ADDRESS,LENGTH`.
pub fn extent(text: &[u8]) -> Option<(u64, u64)> {
    let mut numbers = text.split(|&byte| byte == b',').map(parse_hex);
    Some((numbers.next()??, numbers.next()??))
}

/// The part of a document that a `qXfer` read asks for.
pub fn transfer(document: &str, range: &str) -> Vec<u8> {
    let Some((offset, length)) = extent(range.as_bytes()) else {
        return ERROR.into();
    };
    let rest = document
        .as_bytes()
        .get(offset as usize..)
        .unwrap_or_default();
    // Escapes can double the length.
    let piece = &rest[..rest.len().min((length as usize / 2).max(1))];
    [
        if piece.len() < rest.len() { b"m" } else { b"l" },
        &escape(piece)[..],
    ]
    .concat()
}

/// The reply to `m`.
pub fn memory(memory: &mut dyn Memory, arguments: &[u8]) -> Result<Vec<u8>, GdbError> {
    let Some((address, length)) = extent(arguments) else {
        return Ok(ERROR.into());
    };
    let mut bytes = vec![0; length.min(PACKET_SIZE / 2) as usize];
    or_error(
        memory
            .read(address, &mut bytes)
            .map(|()| hex::encode(bytes).into()),
    )
}

/// A bad address is the debugger's mistake, and only a broken link ends the session.
pub fn or_error(reply: Result<Vec<u8>, MemoryError>) -> Result<Vec<u8>, GdbError> {
    match reply {
        Ok(reply) => Ok(reply),
        Err(MemoryError::Unreadable { .. }) => Ok(ERROR.into()),
        Err(MemoryError::Link(cause)) => Err(GdbError::Target(cause)),
    }
}

/// A feature of a target description, and its registers' names, widths and types.
pub type Feature = (&'static str, Vec<(String, u32, &'static str)>);

/// The registers that every Cortex-M has, numbered from zero.
pub fn core_feature() -> Feature {
    let register = |name: &&str| {
        let kind = match *name {
            "sp" => "data_ptr",
            "pc" => "code_ptr",
            _ => "uint32",
        };
        (name.to_string(), 32, kind)
    };
    (
        "m-profile",
        emb_decoder::elf::Registers::NAMES[..17]
            .iter()
            .map(register)
            .collect(),
    )
}

/// The replies that tell a debugger what it has connected to, if `packet` asks for one.
pub fn introduction(packet: &[u8], features: &[Feature]) -> Option<Vec<u8>> {
    let text = str::from_utf8(packet).ok()?;
    if let Some(range) = text.strip_prefix("qXfer:features:read:target.xml:") {
        let mut document = String::from(
            "<?xml version=\"1.0\"?><target version=\"1.0\"><architecture>arm</architecture>",
        );
        for (name, registers) in features {
            document += &format!("<feature name=\"org.gnu.gdb.arm.{name}\">");
            for (name, bits, kind) in registers {
                document += &format!("<reg name=\"{name}\" bitsize=\"{bits}\" type=\"{kind}\"/>");
            }
            document += "</feature>";
        }
        return Some(transfer(&(document + "</target>"), range));
    }
    match text.split(':').next()? {
        "qSupported" => Some(format!("PacketSize={PACKET_SIZE:x};qXfer:features:read+").into()),
        "qAttached" => Some(b"1".into()),
        "!" => Some(b"OK".into()),
        _ => None,
    }
}
