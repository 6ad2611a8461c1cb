//! A flame graph as one SVG file. It is complete as a picture; its script adds zoom and search.

use super::{
    MergedTree,
    merged::MergedFrame,
    numbers::{duration, with_separators},
    plain_text,
};
use std::io::{self, Write};

/// More would make a browser crawl. The narrowest are left out.
pub(crate) const MOST_FRAMES: usize = 20_000;

const WIDTH: usize = 1200;
const ROW_HEIGHT: usize = 18;
const HEADER_HEIGHT: usize = 56;
const FOOTER_HEIGHT: usize = 30;
/// The share of the width, in percent, below which a frame has no room for a label.
const LEAST_LABELLED: f64 = 2.0;
/// No frame has room for more characters.
const LONGEST_LABEL: usize = 300;

/// Returns how many frames were left out.
pub(crate) fn write(tree: &MergedTree, title: &str, out: &mut impl Write) -> io::Result<usize> {
    let mut totals: Vec<_> = tree.frames.iter().map(|frame| frame.total).collect();
    totals.sort_unstable_by(|a, b| b.cmp(a));
    let too_narrow = totals.get(MOST_FRAMES).copied().unwrap_or(0);
    let shown = || tree.frames.iter().filter(|frame| frame.total > too_narrow);

    let outermost = tree.frames.iter().filter(|frame| frame.depth == 0);
    let total = outermost.fold(0, |sum: u64, frame| sum.saturating_add(frame.total));
    let rows = shown().map(|frame| frame.depth + 2).max().unwrap_or(1);
    let mut canvas = Canvas { out, tree, total, rows };
    canvas.begin(title)?;
    canvas.frame("all", 0, 0, total)?;
    // For each depth, where the next frame starts.
    let mut starts = vec![0_u64];
    for frame @ &MergedFrame { depth, total, .. } in &tree.frames {
        starts.truncate(depth + 1);
        let start = starts[depth];
        starts[depth] = start.saturating_add(total);
        starts.push(start);
        if total > too_narrow {
            canvas.frame(tree.name(frame), depth + 1, start, total)?;
        }
    }
    let script = include_str!("flame_graph.js");
    write!(out, "</svg>\n<script><![CDATA[\n{script}]]></script>\n</svg>\n")?;
    Ok(tree.frames.len() - shown().count())
}

struct Canvas<'a, W> {
    out: &'a mut W,
    tree: &'a MergedTree,
    total: u64,
    rows: usize,
}

impl<W: Write> Canvas<'_, W> {
    fn begin(&mut self, title: &str) -> io::Result<()> {
        let height = HEADER_HEIGHT + self.rows * ROW_HEIGHT + FOOTER_HEIGHT;
        let title = escape(&plain_text(title));
        let footer = height - 10;
        let measure = if self.tree.time_unit.is_some() { "time" } else { "instructions" };
        write!(
            self.out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<style>
text {{ font: 12px sans-serif; fill: #1c1917 }}
#heading {{ font-size: 17px }}
#details {{ fill: #57534e }}
#frames svg, .button {{ cursor: pointer }}
#frames rect {{ stroke: #fff; stroke-width: 1 }}
#frames svg:hover rect {{ stroke: #1c1917 }}
#frames .narrow rect {{ stroke: none }}
#frames .match rect {{ fill: #8ec5ff }}
.caller {{ opacity: 0.55 }}
.button {{ fill: #1d4ed8 }}
.hidden, .narrow text {{ display: none }}
</style>
<rect width="100%" height="100%" fill="#fff"/>
<text id="heading" x="50%" y="24" text-anchor="middle">{title}</text>
<text id="reset" class="button hidden" x="1%" y="46">Reset zoom</text>
<text id="search" class="button hidden" x="99%" y="46" text-anchor="end">Search</text>
<text id="details" x="1%" y="{footer}">Callees stand on their callers. Width shows {measure}.</text>
<svg id="frames" x="1%" y="{HEADER_HEIGHT}" width="98%" data-least-labelled="{LEAST_LABELLED}">
"##
        )
    }

    /// Each frame is a viewport of its own, which cuts its label off at any width.
    fn frame(&mut self, name: &str, row: usize, start: u64, weight: u64) -> io::Result<()> {
        let percent = |value: u64| 100.0 * value as f64 / self.total.max(1) as f64;
        let x = percent(start);
        let width = percent(weight);
        let y = (self.rows - 1 - row) * ROW_HEIGHT;
        let class = if width < LEAST_LABELLED { r#" class="narrow""# } else { "" };
        let amount = match self.tree.time_unit {
            Some(unit) => duration(weight, unit),
            None => {
                with_separators(weight) + if weight == 1 { " instruction" } else { " instructions" }
            }
        };
        let label = escape(&String::from_iter(name.chars().take(LONGEST_LABEL)));
        let colour = if row == 0 { "#d6d3d1".into() } else { colour(name) };
        let name = escape(name);
        writeln!(
            self.out,
            "<svg x=\"{x:.4}%\" y=\"{y}\" width=\"{width:.4}%\" height=\"{ROW_HEIGHT}\"{class} \
             data-at=\"{row} {start} {weight}\"><title>{name}&#10;{amount}, {width:.2}%</title>\
             <rect width=\"100%\" height=\"100%\" fill=\"{colour}\"/>\
             <text x=\"4\" y=\"13\">{label}</text></svg>"
        )
    }
}

/// A warm colour that depends on the name alone, so that a function is easy to find again.
fn colour(name: &str) -> String {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let [_, a, b, c] = name.bytes().fold(0x811c_9dc5, mix).to_le_bytes();
    format!("#{:02x}{:02x}{:02x}", 240 + a / 16, 135 + b / 3, 70 + c / 6)
}

/// For the content of an element. Names never go into attributes or into the script.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
