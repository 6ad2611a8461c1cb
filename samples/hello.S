# Writes a greeting three times. Small enough to follow its trace by hand.

	.intel_syntax noprefix

	.globl _start
	.type _start, @function
_start:
	mov ebx, 3
1:	call greet
	dec ebx
	jnz 1b
	mov eax, 231		# exit_group
	xor edi, edi
	syscall
	.size _start, . - _start

	.type greet, @function
greet:
	mov eax, 1		# write
	mov edi, 1
	lea rsi, [rip + greeting]
	mov edx, 6
	syscall
	ret
	.size greet, . - greet

	.section .rodata
greeting:
	.ascii "hello\n"
