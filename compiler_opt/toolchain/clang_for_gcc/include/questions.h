// The compiler answers by expanding this macro.
QUESTIONS
