// Prints the CSS for the style sheet in a file.
#include <sass/context.h>
#include <stdio.h>

int main(int count, char **arguments) {
  if (count != 2)
    return 2;
  struct Sass_File_Context *file = sass_make_file_context(arguments[1]);
  if (sass_compile_file_context(file) != 0)
    return 1;
  puts(sass_context_get_output_string(sass_file_context_get_context(file)));
  sass_delete_file_context(file);
}
