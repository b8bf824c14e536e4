//! What `verify` has found for one table.

/// How many keys of each kind are kept to be shown.
const MAX_KEYS: usize = 5;

/// Columns and their values. A table without a key has one, called `row`, with the start of the row's text.
pub type Key = Vec<(String, Option<String>)>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Equal,
    Undecided,
    Different,
}

#[derive(Default)]
pub struct Rows {
    pub count: u64,
    /// The first few.
    pub keys: Vec<Key>,
}

#[derive(Default)]
pub struct Verdict {
    /// How many the source has, of those that are selected.
    pub rows: u64,
    pub missing: Rows,
    pub extra: Rows,
    pub different: Rows,
    pub undecided: Rows,
    /// Why rows are undecided, or why none could be compared.
    pub problem: Option<String>,
    /// Whether the problem is itself a difference, as a missing column is.
    pub(super) is_problem_a_difference: bool,
    /// Otherwise it may be due to a change that the target has yet to get.
    pub(super) is_final: bool,
}

impl Rows {
    pub(super) fn add(&mut self, count: u64, key: Option<&Key>) {
        self.count += count;
        if let Some(key) = key.filter(|_| count > 0) {
            // Shorter first, which puts numbers in their order.
            let rank = |key: &Key| {
                Vec::from_iter(key.iter().map(|(_, it)| it.clone().map(|it| (it.len(), it))))
            };
            self.keys.push(key.clone());
            self.keys.sort_by_cached_key(rank);
            self.keys.truncate(MAX_KEYS);
        }
    }
}

impl Verdict {
    pub(super) fn of(rows: u64) -> Self {
        Self { rows, is_final: true, ..Self::default() }
    }

    pub(super) fn of_difference(problem: String) -> Self {
        Self { is_problem_a_difference: true, ..Self::of_failure(problem) }
    }

    pub(super) fn of_failure(problem: String) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }

    pub(super) fn in_doubt(self, reason: &str) -> Self {
        let problem = self.problem.map_or(reason.into(), |problem| format!("{problem}; {reason}"));
        Self { problem: Some(problem), is_problem_a_difference: false, ..self }
    }

    pub fn status(&self) -> Status {
        if self.is_problem_a_difference
            || self.missing.count + self.extra.count + self.different.count > 0
        {
            Status::Different
        } else if self.problem.is_some() {
            Status::Undecided
        } else {
            Status::Equal
        }
    }
}
