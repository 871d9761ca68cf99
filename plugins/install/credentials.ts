/** Removes the user info and the query from each URL in `text`, since either may contain a token. */
export function stripUrlCredentials(text: string): string {
  return text.replace(/(?<=:\/\/)[^\s/]*@/g, '').replace(/(:\/\/[^\s?]*)\?[^\s#]*/g, '$1')
}
