// What the page uses of libraries.js, which the build joins from marked 4, DOMPurify, Prism and KaTeX.
// A build without those packages defines none of them.
// deno-lint-ignore-file no-var -- only var declares a property of globalThis

interface Marked {
  parse(text: string): string;
  use(extension: object): void;
  Tokenizer: { prototype: { fences(text: string): object | undefined } };
  Renderer: { prototype: { tablecell(content: string, flags: object): string } };
}

type PrismToken = string | { type: string; alias?: string | string[]; content: PrismToken | PrismToken[] };

declare var marked: Marked | undefined;
declare var DOMPurify: { sanitize(html: string, options: object): DocumentFragment };
declare var katex: { render(source: string, place: Element, options: object): void };
declare var Prism: { languages: Record<string, unknown>; tokenize(text: string, grammar: object): PrismToken[] };
