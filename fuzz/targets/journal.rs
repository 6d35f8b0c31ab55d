//! Each of the journal's files: as it is, and behind a checksum that holds.
#![no_main]

use tensorferry_journal::{Head, Log, Stream, decode_image, frame};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Head::decode(bytes);
    let mut sealed = [&[0; frame::HEADER_BYTES], bytes].concat();
    frame::seal(&mut sealed, 0, 0);
    for file in [bytes, &sealed] {
        let _ = decode_image(file, 0);
        let second =
            Log { start: file.first().map_or(1, |&at| u64::from(at) + 1), bytes: file.into() };
        let logs = [Log { start: 0, bytes: file.into() }, second];
        for (count, power_cut) in [(1, false), (1, true), (2, false), (2, true)] {
            if let Ok(stream) = Stream::check(&logs[..count], 0, power_cut) {
                let _ = stream.replay(|records| records.count());
            }
        }
    }
});
