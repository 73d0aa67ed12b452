import { capital, shortId } from "../lib/format";
import { jobHref } from "../lib/route";

const JOB_ID = /(?<=\bjob )([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b/;

/** The server's words, with a link to each job that they name. */
export function WaitReason({ text }: { text: string }) {
  return capital(text)
    .split(JOB_ID)
    .map((part, n) =>
      n % 2 ? (
        <a key={n} className="mono" href={jobHref(part)} title={part}>
          {shortId(part)}
        </a>
      ) : (
        part
      ),
    );
}
