//! The checks of the fuzz targets. They live here so that every build compiles, lints and runs
//! them.

mod batch;
mod frame;

/// Mostly small bytes, which make plausible lengths and counts.
fn inputs() -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..3000).map(move |_| {
        let length = random.usize(..120);
        (0..length)
            .map(|_| [0, 0, 1, 2, random.u8(..80), random.u8(..)][random.usize(..6)])
            .collect()
    })
}

#[test]
fn arbitrary_frames_pass_the_fuzzers_checks() {
    inputs().for_each(|input| frame::check(&input));
}

#[test]
fn arbitrary_batches_pass_the_fuzzers_checks() {
    inputs().for_each(|input| batch::check(&input));
}
