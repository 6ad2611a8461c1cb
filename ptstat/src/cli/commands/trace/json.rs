//! Events as JSON objects, one a line.

use super::listing::{Context, Event, Snippet, Stamp, Style};
use crate::{
    analysis::{
        profile::{Function, Thread},
        timeline::Entrance,
    },
    cli::table::{Cell, json_row},
};
use libipt_cli::{Line, Text};
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Json {
    /// The members for each thread, each followed by a comma.
    threads: Vec<String>,
    /// For each function: all its members, and only its name.
    functions: Vec<[Snippet; 2]>,
    stamp: Stamp,
}

/// The members for `cells`, each followed by a comma.
fn members(columns: &[&str], cells: &[Cell]) -> String {
    let object = Value::Object(json_row(columns, cells)).to_string();
    format!("{},", &object[1..object.len() - 1])
}

#[inline(always)]
fn optional<'a, 'b>(line: &'a mut Line<'b>, number: Option<u64>) -> &'a mut Line<'b> {
    match number {
        Some(number) => line.decimal(number),
        None => line.str("null"),
    }
}

impl Json {
    /// Starts the line of an event that happens inside a function, if there is one.
    fn begin(&self, event: &str, context: Context<'_>, text: &mut Text) {
        write!(text, r#"{{"event":"{event}","#);
        match context.frames.last() {
            Some(frame) => self.functions[frame.function][1].write(text),
            None => text.push(r#""function":null,"#),
        }
    }
}

impl Style for Json {
    fn thread(&mut self, thread: &Thread) {
        self.threads.push(members(&["pid", "tid"], &Cell::of_thread(thread)));
    }

    fn function(&mut self, function: &Function) {
        let all = members(&Cell::FUNCTION_COLUMNS, &Cell::of_function(function));
        let name = members(&["function"], &[function.name().into()]);
        self.functions.push([Snippet::new(&all), Snippet::new(&name)]);
    }

    #[inline(always)]
    fn write(&mut self, event: Event<'_>, context: Context<'_>, text: &mut Text) {
        let Context { thread, frames, at } = context;
        match event {
            Event::Enter(frame) => {
                text.line(|line| {
                    match frame.entrance {
                        Entrance::Call => line.str(r#"{"event":"call","#),
                        Entrance::Resume => line.str(r#"{"event":"resume","#),
                        Entrance::Inline => line.str(r#"{"event":"call","inlined":true,"#),
                    };
                });
                self.functions[frame.function][0].write(text);
            }
            Event::Leave { frame, has_returned } => {
                text.line(|line| _ = line.str(r#"{"event":"return","#));
                self.functions[frame.function][1].write(text);
                text.line(|line| {
                    line.str_if(frame.entrance == Entrance::Inline, r#""inlined":true,"#);
                    match has_returned && frame.entrance != Entrance::Resume {
                        true => line.str(r#""whole":true,"duration":"#),
                        false => line.str(r#""whole":false,"duration":"#),
                    };
                    optional(line, at.since(frame.start)).str(r#","instructions":"#);
                    line.decimal(at.instructions - frame.start.instructions).str(",");
                });
            }
            Event::Gap(reason) => {
                self.begin("gap", context, text);
                write!(text, r#""reason":{},"#, json!(reason));
            }
            Event::Untraced(duration) => {
                self.begin("untraced", context, text);
                text.line(|line| _ = line.str(r#""duration":"#).decimal(duration).str(","));
            }
            Event::PtWrite(value) => {
                self.begin("ptwrite", context, text);
                // Many readers of JSON would round a number this large.
                text.line(|line| _ = line.str(r#""value":"0x"#).hex(value).str(r#"","#));
            }
        }
        self.stamp.write(thread, at, text, |text| {
            text.push(&self.threads[thread]);
            text.line(|line| _ = optional(line.str(r#""time":"#), at.clock()).str(r#","depth":"#));
        });
        text.line(|line| _ = line.decimal(frames.len() as u64).str("}\n"));
    }
}
