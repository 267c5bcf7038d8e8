//! From a main file, rule files, variables and flags to settings and rules.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use quotaline_policy::{Problem, Problems, Rules, ServerSetting, Source, envoy};

use super::reader::{Chosen, Reader};
use super::{Given, Settings, schema};
use crate::rule_files::{RuleFile, Scan};

/// Where a configuration comes from.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub main_file: Option<PathBuf>,
    /// Variables and flags.
    pub overrides: Vec<Given>,
    /// What holds unless the main file or an override says otherwise.
    pub defaults: Settings,
    pub envoy_options: envoy::Options,
    /// A server starts without rules if they cannot be loaded, and waits for their files to change.
    pub outlives_bad_rules: bool,
}

#[derive(Debug)]
pub struct Configuration {
    pub settings: Settings,
    pub chosen: Chosen,
    pub rules: Rules,
    pub warnings: Vec<Problem>,
}

impl Setup {
    /// Reads the main file, and the rule files that the settings name.
    pub fn scan(&self) -> Scan {
        self.scanner()()
    }

    /// Like [`Self::scan`], for a command that reads the files only once.
    pub fn single_scan(&self) -> Scan {
        self.scanner_from(Scan::single())()
    }

    /// [`Self::scan`] for repeated use. It parses the main file again only when that has changed.
    pub fn scanner(&self) -> impl FnMut() -> Scan + Send + use<> {
        self.scanner_from(Scan::default())
    }

    fn scanner_from(&self, empty: Scan) -> impl FnMut() -> Scan + Send + use<> {
        let setup = self.clone();
        let (mut parsed, mut rule_paths) = (None, Vec::new());
        move || {
            let mut scan = empty.clone();
            setup.main_file.iter().for_each(|path| scan.add_file(path));
            if parsed.as_ref() != Some(&scan.files) {
                let main = scan.files.first().and_then(|file| decode(file).ok());
                rule_paths = setup.settings(main, &[], &mut Problems::default()).0.rules;
                parsed = Some(scan.files.clone());
            }
            rule_paths.iter().for_each(|path| scan.add(path));
            scan
        }
    }

    /// An error holds all that is wrong with the settings and the rules.
    pub fn load(&self, scan: &Scan) -> Result<Configuration, Problems> {
        let mut problems = Problems::default();
        for unreadable in &scan.unreadable {
            problems.push(Problem::error(format!(
                "cannot read {}: {}",
                unreadable.path.display(),
                unreadable.cause
            )));
        }
        let (mut main, mut rule_sources) = (None, Vec::new());
        for file in &scan.files {
            match decode(file) {
                Ok(source) if self.main_file.as_ref() == Some(&file.path) => main = Some(source),
                Ok(source) => rule_sources.push(source),
                Err(problem) => problems.push(*problem),
            }
        }
        let loaded = quotaline_policy::load_with(main.as_ref(), &rule_sources, self.envoy_options);
        loaded.iter().for_each(|loaded| crate::jwt::check_keys(&loaded.rules, &mut problems));
        let in_rules = match &loaded {
            Ok(loaded) => loaded.server.clone(),
            // So that a setting which a faulty file gives is not reported as missing.
            Err(_) => quotaline_policy::parse(None, &rule_sources, &mut Problems::default()).server,
        };
        let (settings, chosen) = self.settings(main, &in_rules, &mut problems);
        match loaded {
            Ok(loaded) if !problems.has_errors() => {
                return Ok(Configuration {
                    settings,
                    chosen,
                    rules: loaded.rules,
                    warnings: [problems.0, loaded.warnings].concat(),
                });
            }
            Ok(loaded) => problems.0.extend(loaded.warnings),
            Err(more) => problems.0.extend(more.0),
        }
        problems.sort();
        Err(problems)
    }

    fn settings(
        &self,
        main: Option<Source>,
        in_rules: &[ServerSetting],
        problems: &mut Problems,
    ) -> (Settings, Chosen) {
        let in_file = match self.main_file {
            Some(_) => main.and_then(|source| Given::in_file(&Arc::new(source))),
            None => Some(Vec::new()),
        };
        let folder = self.main_file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let others: Vec<_> = in_rules.iter().map(Given::in_rules).chain(self.overrides.clone()).collect();
        let mut reader = Reader::new(in_file, &others, folder, problems);
        let mut settings = self.defaults.clone();
        schema::read(&mut reader, &mut settings);
        (settings, reader.finish())
    }
}

pub fn decode(file: &RuleFile) -> Result<Source, Box<Problem>> {
    let name = file.path.display().to_string();
    match str::from_utf8(&file.content) {
        Ok(text) => Ok(Source::new(name, text)),
        Err(error) => {
            let line = file.content[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            let problem = Problem::error(format!("{name}:{line}: the file is not UTF-8 text"));
            Err(problem.hint("save it as UTF-8, not as UTF-16 or Latin-1").into())
        }
    }
}
