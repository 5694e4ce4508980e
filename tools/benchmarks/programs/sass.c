// Prints the CSS for a small style sheet.
#include <sass/context.h>
#include <stdio.h>

static const char sheet[] =
    "@function half($length) { @return $length / 2; }\n"
    "@mixin tint($colour) { color: darken($colour, 10%); &:hover { color: "
    "$colour; } }\n"
    "%boxed { border: 1px solid; }\n"
    "@each $name, $colour in (warm: #e94, cold: #39c) {\n"
    "  .#{$name} a { @extend %boxed; @include tint($colour); margin: "
    "half(9px); }\n"
    "}\n";

int main(void) {
  struct Sass_Data_Context *data =
      sass_make_data_context(sass_copy_c_string(sheet));
  if (sass_compile_data_context(data) != 0)
    return 1;
  puts(sass_context_get_output_string(sass_data_context_get_context(data)));
  sass_delete_data_context(data);
}
