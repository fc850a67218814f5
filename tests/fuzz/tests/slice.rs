//! Every target on its seeds, and on the same mutations of them each time.

use std::{fs, io, panic, path::Path};

use fastrand::Rng;
use volwarden_fuzz::TARGETS;

const ROUNDS: usize = 3000;
const PUNCTUATION: &[u8] = b"[]<>{}\"\\/.,:;#=+&- \t\r\n\x00\x1b\xff09";

fn seeds(target: &str) -> io::Result<Vec<Vec<u8>>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("seeds")
        .join(target);
    let mut seeds = fs::read_dir(folder)?
        .map(|file| fs::read(file?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    seeds.sort();
    Ok(seeds)
}

fn piece(rng: &mut Rng, bytes: &[u8]) -> std::ops::Range<usize> {
    let start = rng.usize(..=bytes.len());
    start..bytes.len().min(start + rng.usize(..12))
}

fn mutation(rng: &mut Rng, seeds: &[Vec<u8>]) -> Vec<u8> {
    let mut input = seeds[rng.usize(..seeds.len())].clone();
    for _ in 0..rng.usize(1..4) {
        let donor = if rng.bool() {
            PUNCTUATION
        } else {
            &seeds[rng.usize(..seeds.len())]
        };
        let (out, into) = (piece(rng, &input), piece(rng, donor));
        input.splice(out, donor[into].iter().copied());
    }
    input
}

#[test]
fn every_target_survives_its_seeds_and_their_mutations() {
    for (name, target) in TARGETS {
        let (mut rng, seeds) = (Rng::with_seed(1), seeds(name).unwrap());
        let mutations = (0..ROUNDS).map(|_| mutation(&mut rng, &seeds));
        for input in seeds.iter().cloned().chain(mutations) {
            let survived = panic::catch_unwind(|| target(&input)).is_ok();
            assert!(survived, "{name} failed on {}", input.escape_ascii());
        }
    }
}
