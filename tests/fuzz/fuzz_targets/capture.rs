//! Capture files. An input of even length gets right checksums, in its notes and between them.
#![no_main]

const MARKER: &[u8] = b"\x89EMBT\r\n\x1a";
const CRC_DIGITS: usize = 8;

fn repair(mut bytes: &mut [u8]) {
    while let Some(start) = (0..bytes.len()).find(|&at| bytes[at..].starts_with(MARKER)) {
        let (trace, note) = bytes.split_at_mut(start);
        emb_fuzz::reseal(trace);
        let Some((crc, rest)) = note[MARKER.len()..].split_at_mut_checked(CRC_DIGITS) else {
            return;
        };
        let Some(end) = rest.iter().position(|&byte| byte == b'\n') else {
            return;
        };
        crc.copy_from_slice(format!("{:08x}", crc32fast::hash(&rest[..end])).as_bytes());
        bytes = &mut rest[end + 1..];
    }
    emb_fuzz::reseal(bytes);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bytes = input.to_vec();
    if bytes.len().is_multiple_of(2) {
        repair(&mut bytes);
    }
    emb_fuzz::analyse(bytes);
});
