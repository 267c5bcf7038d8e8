//! Shows problems to a person.

use std::io;

use quotaline_policy::{Problem, Problems, Severity};

use super::output;
use crate::logging::wants_colour;
use crate::wording::count;

/// More than this are mostly one mistake repeated.
const MOST_SHOWN: usize = 100;

pub fn show_errors(problems: &Problems) {
    show(&problems.0);
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
    output::complain(&format!("The configuration is not valid: {}.", count(errors, "error", "errors")));
}

/// To standard error.
pub fn show(problems: &[Problem]) {
    let colour = wants_colour(&io::stderr());
    for problem in problems.iter().take(MOST_SHOWN) {
        output::complain(&problem.render(colour));
        output::complain("");
    }
    if problems.len() > MOST_SHOWN {
        output::complain(&format!("{} more are not shown.", problems.len() - MOST_SHOWN));
    }
}
