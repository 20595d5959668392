//! "Did you mean" for names that a person typed.

/// A sentence ending that names the closest candidate, or nothing if there is none.
pub fn nearest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> String {
    candidates
        .into_iter()
        .min_by_key(|candidate| strsim::damerau_levenshtein(typed, candidate.as_ref()))
        .map(|candidate| format!("; did you mean `{}`?", candidate.as_ref()))
        .unwrap_or_default()
}
