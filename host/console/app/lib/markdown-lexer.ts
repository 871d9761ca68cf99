import { Marked, type Token } from 'marked'

const skipToken = (): undefined => undefined
// HTML stays literal text, as does a line such as `[camera]: dirty`, which would otherwise be a hidden link definition.
const marked = new Marked({ breaks: true, tokenizer: { html: skipToken, tag: skipToken, def: skipToken } })

export const tokenizeMarkdown = (text: string): Token[] => marked.lexer(text)
