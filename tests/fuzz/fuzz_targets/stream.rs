//! Raw trace bytes. An input of even length gets right checksums, so that it reaches the model.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut bytes = input.to_vec();
    if bytes.len().is_multiple_of(2) {
        emb_fuzz::reseal(&mut bytes);
    }
    emb_fuzz::analyse(bytes);
});
