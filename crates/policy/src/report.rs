//! Collects problems. An alias or a generator can repeat one mistake without end, so there is a bound.

use crate::{Location, Problem, Problems, Severity};

/// Of errors, and again of warnings.
const MAX_PROBLEMS: usize = 100;

pub(crate) struct Report<'p> {
    problems: &'p mut Problems,
    warnings: usize,
    pub errors: usize,
}

impl<'p> Report<'p> {
    pub fn new(problems: &'p mut Problems) -> Self {
        Self { problems, warnings: 0, errors: 0 }
    }

    pub fn add(&mut self, problem: Problem, at: Option<&Location>) {
        let count = if problem.severity == Severity::Error { &mut self.errors } else { &mut self.warnings };
        *count += 1;
        if *count <= MAX_PROBLEMS {
            self.problems.push(Problem { location: at.cloned().or(problem.location), ..problem });
        }
    }
}
