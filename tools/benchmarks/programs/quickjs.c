// Counts the words on standard input, in JavaScript.
#include <quickjs.h>
#include <string.h>

static const char script[] =
    "const count = new Map();"
    "for (const [word] of text.toLowerCase().matchAll(/\\p{L}+/gu))"
    "  count.set(word, (count.get(word) ?? 0) + 1);"
    "JSON.stringify([...count].sort((a, b) => b[1] - a[1]))";

int main(void) {
  static char text[1 << 16];
  JSContext *context = JS_NewContext(JS_NewRuntime());
  size_t length = fread(text, 1, sizeof text, stdin);
  JS_SetPropertyStr(context, JS_GetGlobalObject(context), "text",
                    JS_NewStringLen(context, text, length));
  JSValue result = JS_Eval(context, script, strlen(script), "script", 0);
  return JS_IsException(result) || puts(JS_ToCString(context, result)) < 0;
}
