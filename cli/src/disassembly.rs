//! The text of an instruction: in Intel syntax as XED writes it, or in AT&T syntax as objdump does.

use iced_x86::{
    CC_a, CC_ae, CC_e, CC_g, CC_ge, CC_ne, Code, CodeSize, Decoder, DecoderOptions, FlowControl,
    Formatter, FormatterOptions, GasFormatter, Instruction, InstructionInfoFactory, IntelFormatter,
    MemorySize, MemorySizeOptions, Mnemonic, OpKind, Register,
};
use libipt::code::Mode;

/// Turns instruction bytes into text.
pub struct Disassembler {
    syntax: Syntax,
    text: String,
    target: Option<u64>,
}

enum Syntax {
    Intel(IntelFormatter),
    Att(GasFormatter),
}

/// What iced-x86 makes of the instruction at the front of `bytes`, if it knows it.
pub fn decode(bytes: &[u8], ip: u64, mode: Mode) -> Option<Instruction> {
    let bitness = match mode {
        Mode::Bits64 => 64,
        Mode::Bits32 => 32,
        Mode::Bits16 | Mode::Unknown => 16,
    };
    let instruction = Decoder::with_ip(bitness, bytes, ip, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

impl Disassembler {
    /// A disassembler for AT&T syntax if `att`, else for Intel syntax.
    pub fn new(att: bool) -> Self {
        let syntax =
            if att { Syntax::Att(att_formatter()) } else { Syntax::Intel(intel_formatter()) };
        Self { syntax, text: String::new(), target: None }
    }

    /// The text of the one instruction that `bytes` hold, or `(bad)`.
    pub fn text(&mut self, bytes: &[u8], ip: u64, mode: Mode) -> &str {
        self.text.clear();
        let instruction = decode(bytes, ip, mode).filter(|decoded| decoded.len() == bytes.len());
        let is_branch = |it: &Instruction| {
            matches!(
                it.op0_kind(),
                OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64
            )
        };
        self.target = instruction.filter(is_branch).map(|it| it.near_branch_target());
        match (instruction, &mut self.syntax) {
            (None, _) => self.text.push_str("(bad)"),
            (Some(instruction), Syntax::Att(formatter)) => {
                format_as_objdump(&instruction, formatter, &mut self.text);
            }
            (Some(instruction), Syntax::Intel(formatter)) => {
                format_as_xed(instruction, formatter, &mut self.text);
            }
        }
        &self.text
    }

    /// The address that the last [text](Self::text) ends with, if that is of a relative branch.
    /// Nothing else in a text depends on where the instruction lies.
    pub fn target(&self) -> Option<u64> {
        self.target
    }
}

fn set_common_options(options: &mut FormatterOptions) {
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_rip_relative_addresses(true);
}

fn att_formatter() -> GasFormatter {
    let mut formatter = GasFormatter::new();
    set_common_options(formatter.options_mut());
    formatter.options_mut().set_show_zero_displacements(true);
    formatter
}

fn intel_formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    set_common_options(options);
    options.set_space_after_operand_separator(true);
    options.set_use_pseudo_ops(false);
    options.set_always_show_scale(true);
    options.set_cc_ae(CC_ae::nb);
    options.set_cc_e(CC_e::z);
    options.set_cc_ne(CC_ne::nz);
    options.set_cc_a(CC_a::nbe);
    options.set_cc_ge(CC_ge::nl);
    options.set_cc_g(CC_g::nle);
    formatter
}

/// iced-x86's AT&T syntax, put right where objdump's differs.
fn format_as_objdump(instruction: &Instruction, formatter: &mut GasFormatter, text: &mut String) {
    let options = formatter.options_mut();
    options.set_always_show_scale(instruction.memory_index() != Register::None);
    formatter.format(instruction, text);

    // The natural operand size of a branch or of the stack needs no suffix.
    let suffix = match instruction.code_size() {
        CodeSize::Code64 => "q ",
        CodeSize::Code32 => "l ",
        _ => "w ",
    };
    let name = match instruction.mnemonic() {
        Mnemonic::Call => "call",
        Mnemonic::Jmp => "jmp",
        Mnemonic::Push => "push",
        Mnemonic::Pop => "pop",
        _ => return,
    };
    let end = text.find(name).map(|start| start + name.len());
    if let Some(end) = end.filter(|&end| text[end..].starts_with(suffix)) {
        text.remove(end);
    }
}

/// iced-x86's Intel syntax, put right where XED's differs.
fn format_as_xed(mut instruction: Instruction, formatter: &mut IntelFormatter, text: &mut String) {
    let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let has_plain_ptr = has_memory && !has_size_keyword(&instruction);
    let size = if has_plain_ptr { MemorySizeOptions::Never } else { MemorySizeOptions::Always };
    formatter.options_mut().set_memory_size_options(size);

    let is_64_bit = instruction.code_size() == CodeSize::Code64;
    let names_segment = matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    // On a branch, the same bytes are a hint or `notrack`.
    if is_64_bit && !names_segment && instruction.flow_control() == FlowControl::Next {
        instruction.set_segment_prefix(Register::None);
    }
    if instruction.flow_control() == FlowControl::Return {
        instruction.set_has_rep_prefix(false);
    }
    let is_word_sized = matches!(instruction.code(), Code::Nopw | Code::Cbw | Code::Cwd);
    if is_word_sized && instruction.code_size() != CodeSize::Code16 {
        text.push_str("data16 ");
    }
    if instruction.code() == Code::Nopw {
        return text.push_str("nop");
    }

    formatter.format(&instruction, text);

    // The names chosen for conditions also reach these, where XED has others.
    if text.starts_with("rep") || instruction.is_loopcc() {
        let names = [("repz", "rep"), ("repnz", "repne"), ("loopz", "loope"), ("loopnz", "loopne")];
        *text = names.iter().fold(text.clone(), |text, (from, to)| text.replacen(from, to, 1));
    }
    if has_plain_ptr && let Some(bracket) = text.find('[') {
        let operand = text[..bracket].rfind(' ').map_or(0, |space| space + 1);
        text.insert_str(operand, "ptr ");
    }
    if formatter.operand_count(&instruction) == 0 && has_implicit_operands(&instruction) {
        text.push(' ');
    }
}

fn has_size_keyword(instruction: &Instruction) -> bool {
    use Mnemonic as M;
    let size = instruction.memory_size();
    let is_far_pointer = matches!(size, MemorySize::SegPtr16 | MemorySize::SegPtr32);
    let touches_cache_line = matches!(
        instruction.mnemonic(),
        M::Prefetch | M::Prefetchnta | M::Prefetcht0 | M::Prefetcht1 | M::Prefetcht2
    ) || matches!(
        instruction.mnemonic(),
        M::Prefetchw | M::Prefetchwt1 | M::Clflush | M::Clflushopt | M::Clwb
    );
    matches!(size.size(), 1 | 2 | 4 | 8 | 16 | 32 | 64) && !is_far_pointer && !touches_cache_line
}

/// XED leaves a space after the mnemonic for operands that it then does not print.
fn has_implicit_operands(instruction: &Instruction) -> bool {
    use Mnemonic as M;
    if matches!(instruction.mnemonic(), M::Vzeroupper | M::Vzeroall | M::Emms | M::Xend) {
        return false;
    }
    !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::Exception)
        || instruction.rflags_read() | instruction.rflags_modified() != 0
        || !InstructionInfoFactory::new().info(instruction).used_registers().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(hex: &str, mode: Mode, att: bool) -> String {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        Disassembler::new(att).text(&bytes, 0x1000, mode).to_owned()
    }

    #[test]
    fn intel_syntax_reads_as_xed_writes_it() {
        for (hex, expected) in [
            ("83c0ff", "add eax, 0xffffffff"),
            ("6aff", "push 0xffffffffffffffff"),
            ("d1e0", "shl eax, 0x1"),
            ("488b4500", "mov rax, qword ptr [rbp]"),
            ("488b0500000000", "mov rax, qword ptr [rip]"),
            ("64488b0425f8fdffff", "mov rax, qword ptr fs:[0xfffffffffffffdf8]"),
            ("662e0f1f840000000000", "nop word ptr [rax+rax*1]"),
            ("488d0437", "lea rax, ptr [rdi+rsi*1]"),
            ("0f1808", "prefetcht0 ptr [rax]"),
            ("0fae38", "clflush ptr [rax]"),
            ("0f0110", "lgdt ptr [rax]"),
            ("ff18", "call far ptr [rax]"),
            ("db28", "fld st, ptr [rax]"),
            ("48b80100000000000000", "mov rax, 0x1"),
            ("f20fc2c101", "cmpsd xmm0, xmm1, 0x1"),
            ("f3a6", "rep cmpsb byte ptr [rsi], byte ptr [rdi]"),
            ("f2ae", "repne scasb byte ptr [rdi]"),
            ("e1fe", "loope 0x1000"),
            ("f3c3", "ret "),
            ("f2c3", "bnd ret "),
            ("3effe0", "notrack jmp rax"),
            ("3e7400", "hint-taken jz 0x1003"),
            ("2e7700", "hint-not-taken jnbe 0x1003"),
            ("f2f0ff00", "xacquire lock inc dword ptr [rax]"),
            ("6690", "data16 nop"),
            ("6698", "data16 cbw "),
            ("cc", "int3 "),
            ("cf", "iretd "),
            ("48cf", "iretq "),
            ("0f07", "sysret "),
            ("9c", "pushfq "),
            ("f4", "hlt"),
            ("0f0b", "ud2"),
            ("0faef0", "mfence"),
            ("c5f877", "vzeroupper"),
            ("0f01d5", "xend"),
            ("f390", "pause"),
            ("f30f1efa", "endbr64"),
            ("f30fbdc1", "lzcnt eax, ecx"),
            ("06", "(bad)"),
        ] {
            assert_eq!(text(hex, Mode::Bits64, false), expected);
        }
        assert_eq!(text("268b00", Mode::Bits32, false), "mov eax, dword ptr es:[eax]");
        assert_eq!(text("90", Mode::Bits16, false), "nop");
    }

    #[test]
    fn att_syntax_reads_as_objdump_writes_it() {
        for (hex, expected) in [
            ("4889e7", "mov %rsp,%rdi"),
            ("488d0437", "lea (%rdi,%rsi,1),%rax"),
            ("c70001000000", "movl $0x1,(%rax)"),
            ("0f1f4000", "nopl 0x0(%rax)"),
            ("ff1424", "call *(%rsp)"),
            ("7400", "je 0x1002"),
            ("c3", "ret"),
        ] {
            assert_eq!(text(hex, Mode::Bits64, true), expected);
        }
    }
}
