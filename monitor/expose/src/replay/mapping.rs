//! Finds a schedule's places in the modules that a run has loaded: by address in the same build, and else by source.
//!
//! In another build a place is the line of the same function that has the same text, or else the nearest number.

use racewatch_model::report::{Frame, file_name};
use racewatch_model::{FileAddr, ModuleId, Site};

use super::schedule::{Does, Place};
use crate::Error;
use crate::code::{self, Code};
use crate::delay::{Delay, Spot};

#[derive(Default)]
pub struct Mapper {
    /// Each with the reason why it has not been found yet.
    pending: Vec<(Delay<Place>, String)>,
    /// Whether a delay that cannot be found ends the run.
    is_strict: bool,
    pub notes: Vec<String>,
}

struct Lost {
    reason: String,
    /// No module that is loaded later will help.
    is_final: bool,
}

struct Search<'a> {
    code: &'a mut Code,
    modules: &'a [ModuleId],
    notes: Vec<String>,
}

impl Mapper {
    pub fn lenient(delays: Vec<Delay<Place>>) -> Self {
        let pending = delays.into_iter().map(|delay| (delay, "it started no thread".to_owned())).collect();
        Self { pending, ..Self::default() }
    }

    pub fn strict(delays: Vec<Delay<Place>>) -> Self {
        Self { is_strict: true, ..Self::lenient(delays) }
    }

    pub fn is_done(&self) -> bool {
        self.pending.is_empty()
    }

    /// The delays that can be found now that a process has these modules.
    pub fn offer(&mut self, code: &mut Code, modules: &[ModuleId]) -> Result<Vec<Delay<Spot>>, Error> {
        let mut found = Vec::new();
        for (delay, _) in std::mem::take(&mut self.pending) {
            let mut search = Search { code, modules, notes: Vec::new() };
            match delay.try_map(|place| search.spot(place)) {
                Ok(delay) => {
                    found.push(delay);
                    self.notes.extend(search.notes);
                }
                Err(Lost { reason, is_final: true }) if self.is_strict => return Err(Error::Unfit(reason)),
                Err(Lost { reason, .. }) => self.pending.push((delay, reason)),
            }
        }
        self.notes.dedup();
        Ok(found)
    }

    pub fn finish(&self) -> Result<(), Error> {
        self.pending.first().map_or(Ok(()), |(_, reason)| Err(Error::Unfit(reason.clone())))
    }
}

impl Search<'_> {
    fn spot(&mut self, wanted: &Place) -> Result<Spot, Lost> {
        let own = wanted.stack.iter().position(|frame| self.code.catalogue.is_own(frame)).unwrap_or(0);
        let same: Vec<Site> = wanted.stack.iter().map_while(|frame| self.in_same_build(frame)).collect();
        if same.len() > own {
            // A report begins inside the C library where a schedule has the call to it.
            let inner = same.iter().take(own).take_while(|it| self.code.catalogue.module(it.module).is_runtime).count();
            let site = self.code.site_at(same[inner]).ok_or_else(|| Lost {
                reason: format!("no thread can be delayed at {}", wanted.stack[inner].short_place()),
                is_final: true,
            })?;
            return Ok(Spot::Exact([site].into_iter().chain(same[inner + 1..].iter().copied()).collect()));
        }
        if own > 0 {
            let sites = same.first().map_or_else(|| self.sites(&wanted.stack[0], wanted.does), |&site| vec![site]);
            let calls = self.on_line(&wanted.stack[own], |code, site| code.calls_around(site));
            if !sites.is_empty() && !calls.is_empty() && sites.iter().all(|&site| self.code.site_at(site) == Some(site))
            {
                return Ok(Spot::Line { sites, callers: vec![calls] });
            }
        }
        let sites = self.sites(&wanted.stack[own], wanted.does);
        if sites.is_empty() {
            Err(self.lost(&wanted.stack[own]))
        } else {
            Ok(Spot::Line { sites, callers: Vec::new() })
        }
    }

    fn in_same_build(&self, frame: &Frame) -> Option<Site> {
        let id = frame.build_id.as_ref()?;
        let module = self.modules.iter().find(|&&it| self.code.catalogue.module(it).image.build_id() == Some(id))?;
        Some(Site { module: *module, address: frame.address })
    }

    /// The sites on the frame's line: those that do the same, if there are any.
    fn sites(&mut self, frame: &Frame, does: Does) -> Vec<Site> {
        let mut sites = self.on_line(frame, |code, site| {
            let (shared, module) = (code.sites(site.module), code.catalogue.module(site.module));
            let function = module.image.function_at(site.address).unwrap_or_default();
            let within = &shared[shared.partition_point(|&at| at < function.start)..];
            let within = within.iter().copied().take_while(|&at| at < function.end);
            within.chain(code::in_spawner(module, site.address)).collect()
        });
        narrow(&mut sites, |&site| Does::of(&self.code.decoded(site)) == does);
        narrow(&mut sites, |site| self.code.sites(site.module).binary_search(&site.address).is_ok());
        sites
    }

    /// Of the addresses that `candidates` gives for each function with code of the frame's, those on the best line.
    fn on_line(&mut self, old: &Frame, candidates: impl Fn(&mut Code, Site) -> Vec<FileAddr>) -> Vec<Site> {
        let (Some(function), Some(file), Some(line)) = (&old.function, &old.file, old.line) else { return Vec::new() };
        let mut sites = Vec::new();
        for &module in self.modules.iter().filter(|&&id| !self.code.catalogue.module(id).is_runtime).collect::<Vec<_>>()
        {
            let (symbols, image) = (self.code.catalogue.symbols(module), &self.code.catalogue.module(module).image);
            let ranges = symbols.function_named(function).into_iter().chain(symbols.line(file_name(file), line));
            let mut starts: Vec<_> = ranges.filter_map(|range| Some(image.function_at(range.start)?.start)).collect();
            starts.sort_unstable();
            starts.dedup();
            for address in starts {
                let addresses = candidates(self.code, Site { module, address });
                sites.extend(addresses.into_iter().map(|address| Site { module, address }));
            }
        }
        sites.sort_unstable();
        sites.dedup();
        let is_same = |new: &Frame| new.function == old.function && new.line.is_some();
        let lines =
            sites.into_iter().filter_map(|site| Some((site, self.code.stack([site]).into_iter().find(is_same)?)));
        let lines: Vec<_> = lines.collect();
        let distance =
            |new: &Frame| (old.source.is_none() || new.source != old.source, new.line.map(|it| it.abs_diff(line)));
        let Some((_, best)) = lines.iter().min_by_key(|(_, new)| distance(new)) else { return Vec::new() };
        if self.code.catalogue.is_own(old) {
            let how = match (&old.source, &best.source) {
                (Some(old), Some(new)) if old == new => "the same text",
                (Some(_), Some(_)) => "the nearest line, as the text has changed",
                _ => "the nearest line, as the source is not at hand",
            };
            self.notes.push(format!(
                "{} is taken to be {} in this build ({how})",
                old.short_place(),
                best.short_place()
            ));
        }
        lines.iter().filter(|(_, new)| new.line == best.line).map(|(site, _)| *site).collect()
    }

    fn lost(&self, frame: &Frame) -> Lost {
        let (catalogue, name) = (&self.code.catalogue, file_name(&frame.module));
        let namesake = self.modules.iter().find(|&&id| catalogue.module(id).path.ends_with(name));
        let reason = match (namesake, &frame.function, frame.line) {
            (_, None, _) | (_, _, None) => {
                format!("it is another build, and the schedule has no source line for {name}")
            }
            (Some(&id), ..) if !catalogue.symbols(id).has_debug_info() => {
                format!("{name} is another build and has no debug information (compile it with -g)")
            }
            (_, Some(function), _) => {
                format!(
                    "it is another build, and no debug information in it knows {function} of {}",
                    frame.short_place()
                )
            }
        };
        Lost { reason, is_final: namesake.is_some() }
    }
}

/// Keeps those that pass, unless none does.
fn narrow(sites: &mut Vec<Site>, mut test: impl FnMut(&Site) -> bool) {
    if sites.iter().any(&mut test) {
        sites.retain(test);
    }
}
