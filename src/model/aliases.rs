//! The string, map and set types used throughout.

/// Names are short and copied often, so they are stored inline.
pub type Text = compact_str::CompactString;
pub type Map<K, V> = foldhash::HashMap<K, V>;
pub type Set<T> = foldhash::HashSet<T>;
