//! Compares each client's history with what committed and what it could read.

use std::collections::{HashMap, HashSet};

use super::client::History;
use super::workload::{Committed, WRITERS};

#[derive(Default)]
pub struct Verdict {
    pub faults: Vec<String>,
    pub deliveries: usize,
    pub resumes: usize,
    pub refetches: usize,
}

pub fn check(journal: &[Committed], histories: &[History], crashes: usize) -> Verdict {
    let (mut verdict, mut named) = (Verdict::default(), HashMap::new());
    for History { tenant, user, stretches, resumes } in histories {
        let mut fault = |what: String| verdict.faults.push(format!("{what} for {user} of {tenant}"));
        if *user != "drifter" && stretches.len() > crashes + 1 {
            fault(format!("needless refetch: {} after {crashes} crashes", stretches.len()));
        }
        for heard in stretches.iter().flat_map(|stretch| &stretch.heard) {
            if *named.entry((tenant, &heard.id)).or_insert((heard.writer, heard.step)) != (heard.writer, heard.step) {
                fault(format!("ambiguous id {}", heard.id));
            }
            verdict.deliveries += 1;
        }
        for writer in 0..WRITERS {
            let is_readable = |change: &&Committed| {
                change.writer == writer
                    && change.tenant == *tenant
                    && change.readers.iter().any(|reader| reader == user)
            };
            let readable: HashMap<u64, &str> =
                journal.iter().filter(is_readable).map(|change| (change.step, change.verb.as_str())).collect();
            for (place, stretch) in stretches.iter().enumerate() {
                let (mut seen, mut latest) = (HashSet::new(), 0);
                for heard in stretch.heard.iter().filter(|heard| heard.writer == writer) {
                    let step = heard.step;
                    if readable.get(&step) != Some(&heard.verb.as_str()) {
                        fault(format!("leaked {writer}-{step}"));
                    } else if !seen.insert(step) {
                        fault(format!("doubled {writer}-{step}"));
                    } else if step < latest {
                        fault(format!("reordered {writer}-{step}"));
                    }
                    latest = latest.max(step);
                }
                // What a stretch lacks at its end, the next refetch made up for.
                let owed_until = if place + 1 == stretches.len() { u64::MAX } else { latest };
                let owed_from = seen.iter().copied().fold(stretch.refetched[writer] + 1, u64::min);
                let lost =
                    readable.keys().filter(|step| (owed_from..=owed_until).contains(step) && !seen.contains(step));
                lost.for_each(|step| fault(format!("lost {writer}-{step}")));
            }
        }
        verdict.resumes += resumes;
        verdict.refetches += stretches.len() - 1;
    }
    verdict
}
