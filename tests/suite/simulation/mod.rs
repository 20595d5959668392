//! Seeded random transactions, checked against an independent model.
//!
//! `ROWCAST_SEEDS=100` runs more seeds than CI does, and `ROWCAST_FIRST_SEED=40` starts from that one.
//!
//! | Module | Job |
//! | --- | --- |
//! | `model` | What is right. |
//! | `schema`, `directory`, `stage` | The database, the gateway and the callers. |
//! | `author`, `rare_writes` | Random writes, as SQL and as changes to the model. |
//! | `faults`, `dealer` | What can go wrong in a round, and making it happen. |
//! | `replica`, `checks` | A client, and comparing the product with the model. |
//! | `ordinary_paths`, `rare_paths` | The tests. |

mod author;
mod checks;
mod dealer;
mod directory;
mod faults;
mod model;
mod ordinary_paths;
mod rare_paths;
mod rare_writes;
mod replica;
mod schema;
mod stage;

fn seeds() -> std::ops::Range<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let first = setting("ROWCAST_FIRST_SEED", 0);
    first..first + setting("ROWCAST_SEEDS", 2)
}
